import json
import logging
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qpcell.errors import InputError, UsageError
from qpcell.slides.folders import find_slides
from qpcell.slides.locations import slide_name
from qpcell.slides.opening import open_slide
from qpcell.slides.readers import picture
from tests.slides.builders import describe, difference, noise, overwrite, read_all, tissue, write_svs, write_zarr


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, encoding="utf-8")


@pytest.fixture(params=["whole", "streamed"])
def any_size(request, monkeypatch):
    if request.param == "streamed":
        pytest.importorskip("pyvips")
        monkeypatch.setattr(picture, "MAX_TILE_BYTES", 1000)


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("a.ome.tif", "a"),
        ("x/Case 1.2.OME.TIFF", "Case 1.2"),
        ("a.ome.zarr/", "a"),
        ("a.ome.zarr.zip", "a"),
        ("a.svs.png", "a"),
        ("1.2.840.55", "1.2.840.55"),
        ("https://me:secret@example.org/b%20c.zarr?token=a/b.tif", "b c"),
    ],
)
def test_names(location, name):
    assert slide_name(location) == name


def test_a_folder_stands_for_its_slides(tmp_path):
    names = "b.SVS a.ome.tif c.mrxs d.vms d_x001.jpg ._b.svs b.svs.xml b_label.png b.svs.macro.jpg b.geojson map.png"
    for name in names.split():
        (tmp_path / name).touch()
    for name in "c", "results":
        (tmp_path / name).mkdir()
    store = write_zarr(tmp_path / "store", noise(8, 8), "yx")
    found = find_slides([tmp_path, store, "s3://bucket/a.zarr"])
    assert found[:-1] == [
        tmp_path / name for name in ("a.ome.tif", "b.SVS", "c.mrxs", "d.vms", "map.png", "store", "store")
    ]
    assert found[-1] == "s3://bucket/a.zarr"
    with pytest.raises(InputError, match="results holds no slides"):
        find_slides([tmp_path / "results"])


@pytest.mark.parametrize("name", ["Gewebe ü é 日本.TIF", "wrong.png", "no suffix"])
def test_the_content_decides_not_the_name(tmp_path, name):
    tifffile.imwrite(tmp_path / name, tissue())
    assert np.array_equal(read_all(str(tmp_path / name)), tissue())


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "empty"), (b"some text", "not an image"), (b"II*\0", ""), (b"PK\3\4 no zip", "zip")],
)
def test_bad_files_get_one_line(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.svs").write_bytes(content)
    with pytest.raises(InputError, match=rf"^Cannot open a.svs: .*{message}.*\.$"):
        open_slide(tmp_path / "a.svs")


def test_a_workbook_is_not_taken_for_a_zipped_slide(tmp_path):
    (tmp_path / "slides.xlsx").write_bytes(b"PK\3\4")
    with pytest.raises(InputError, match='save it as "CSV UTF-8"'):
        open_slide(tmp_path / "slides.xlsx")


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [*((mode, "png") for mode in ("RGB", "RGBA", "P", "L", "LA")), *((mode, "jpg") for mode in ("RGB", "L", "CMYK"))],
)
def test_pictures(tmp_path, mode, suffix):
    saved = Image.fromarray(tissue(300, 1100)).convert(mode)
    exif = Image.Exif()
    exif[274] = 6  # rotated
    saved.save(tmp_path / f"é.{suffix}", quality=95, dpi=(300, 300), exif=exif)
    expected = np.atleast_3d(saved.convert("L" if mode.startswith("L") else "RGB"))
    assert difference(read_all(tmp_path / f"é.{suffix}"), expected) <= (1.5 if suffix == "jpg" else 0)
    assert describe(tmp_path / f"é.{suffix}")["pixel_size_um"] is None


@pytest.mark.usefixtures("any_size")
def test_deep_colour_with_unscanned_areas(tmp_path):
    pixels = noise(140, 50, 4, dtype="uint16")
    pixels[:10] = 0
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    pixels[:10] = 65535
    assert np.array_equal(read_all(tmp_path / "a.png"), pixels[..., :3])


def test_a_progressive_jpeg_with_a_long_header(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "a.jpg", progressive=True, quality=95, icc_profile=bytes(200_000))
    assert difference(read_all(tmp_path / "a.jpg"), tissue()) < 1.5


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_truncated_picture_is_an_error(tmp_path, name):
    Image.fromarray(noise(300, 300, 3)).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(InputError):
        read_all(tmp_path / name)


def test_a_picture_that_claims_too_much(tmp_path):
    Image.fromarray(noise(8, 8)).save(tmp_path / "a.png")
    overwrite(tmp_path / "a.png", 16, struct.pack(">II", 500_000, 500_000))
    with pytest.raises(InputError, match="too short for the 500000 × 500000"):
        open_slide(tmp_path / "a.png")


def test_arrays():
    assert open_slide(tissue()).is_rgb
    assert np.array_equal(read_all(noise(5, 30, 40)), np.moveaxis(noise(5, 30, 40), 0, -1))
    assert np.array_equal(read_all(np.dstack([tissue(), np.full((300, 400), 255, np.uint8)])), tissue())
    assert read_all(noise(30, 40, 4)).shape == (30, 40, 4)
    assert read_all(np.array([[np.nan, 2, np.inf]], ">f4")).ravel().tolist() == [0, 2, 0]
    for wrong in np.zeros(5), np.zeros((0, 5)), np.zeros((5, 5), complex), np.zeros((2, 2, 5, 5)):
        with pytest.raises(InputError, match="Cannot open the array"):
            open_slide(wrong)


def test_a_given_pixel_size_overrides_without_touching_the_open_slide(tmp_path):
    with open_slide(write_svs(tmp_path / "a.svs", tissue())) as slide:
        with open_slide(slide, pixel_size_um=(0.4, 0.6)) as borrowed:
            assert (borrowed.pixel_size_um, borrowed.pixel_size_xy_um) == (0.5, (0.4, 0.6))
        assert slide.pixel_size_um == 0.252
        assert difference(slide.read(0, 0, 400, 300), tissue()) < 2
        with pytest.raises(UsageError, match="already open"):
            open_slide(slide, z=1)


@pytest.mark.parametrize("size", [0, -0.5, float("nan"), float("inf"), 500, 0.0005, (0.5, 0)])
def test_an_absurd_given_pixel_size(size):
    with pytest.raises(UsageError, match="not believable"):
        open_slide(tissue(), pixel_size_um=size)


def test_a_plane_chosen_by_default_is_stated(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 20, 20), imagej=True, metadata={"axes": "ZYX"})
    with caplog.at_level(logging.INFO, "qpcell"):
        describe(tmp_path / "a.tif")
        describe(tmp_path / "a.tif", z=0)
    assert caplog.messages == ["a holds 5 z planes; using number 0. Choose another with --z."]


def test_common_formats_import_no_heavy_library(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "a.png")
    code = (
        "import sys; from qpcell.slides.opening import open_slide; import qpcell.slides.resampling;"
        "[open_slide(path).read(0, 0, 9, 9) for path in sys.argv[1:]];"
        "print({'zarr', 'scipy', 'skimage', 'pydicom'} & set(sys.modules))"
    )
    assert run("-c", code, tmp_path / "a.png", write_svs(tmp_path / "b.svs", tissue())).stdout == "set()\n"


@pytest.mark.parametrize(
    ("name", "content", "package", "extra"),
    [
        ("a.dcm", bytes(128) + b"DICM", "pydicom", "dicom"),
        ("a.czi", b"ZISRAWFILE", "pylibCZIrw", "czi"),
        ("a.mrxs", b"x", "openslide", "openslide"),
    ],
)
def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch, name, content, package, extra):
    (tmp_path / name).write_bytes(content)
    monkeypatch.delitem(sys.modules, f"qpcell.slides.readers.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install .*\[{extra}\]"):
        open_slide(find_slides([tmp_path])[0])


def test_the_info_command(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, tissue(), resolution=(72, 72), resolutionunit="INCH")
    facts = json.loads(run("-m", "qpcell", "info", path, "--json").stdout)
    assert [facts[key] for key in ("width", "height", "levels", "channels", "dtype", "pixel_size_um")] == [
        400,
        300,
        1,
        3,
        "uint8",
        None,
    ]
    assert "unknown (tagged as 352.78 µm" in run("-X", "utf8", "-m", "qpcell", "info", path).stdout
    path.write_bytes(path.read_bytes()[:100])
    failed = run("-m", "qpcell", "info", path)
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)


def test_what_is_no_path_or_array_is_refused_by_name():
    with pytest.raises(InputError, match="Image as a slide"):
        open_slide(Image.new("RGB", (9, 9)))


def test_a_pixel_size_may_be_an_array():
    assert open_slide(np.zeros((9, 9)), pixel_size_um=np.array([0.5, 0.25])).pixel_size_xy_um == (0.5, 0.25)
    assert open_slide(np.zeros((9, 9)), pixel_size_um=np.array(0.5)).pixel_size_xy_um == (0.5, 0.5)
