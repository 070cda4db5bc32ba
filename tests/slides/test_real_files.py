"""Files from real scanners and programs, against their manifest and against other readers."""

import csv
import re

import numpy as np
import pytest
import tifffile

from qpcell.errors import InputError
from qpcell.slides.opening import open_slide
from qpcell.slides.resampling import Resampled
from tests.slides.builders import describe, difference, read_all, shrink

REFUSED = {"dicom/small_dicom.dcm": "where its tiles belong", "dicom/sm_annotations.dcm": "not a whole-slide image"}


@pytest.mark.parametrize("folder", ["slides", "zarr", "dicom"])
def test_every_image_agrees_with_the_manifest(data, folder):
    lines = (data / "formats/MANIFEST.csv").read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.DictReader(lines) if row["file"].startswith(f"{folder}/")]
    assert rows
    for row in rows:
        path = data / "formats" / row["file"]
        if row["file"] in REFUSED:
            with pytest.raises(InputError, match=REFUSED[row["file"]]):
                open_slide(path)
            continue
        with open_slide(path) as slide:
            facts = slide.describe()
            keys = "width", "height", "levels", "channels", "dtype"
            assert [str(facts[key]) for key in keys] == [row[key] for key in keys], row["file"]
            assert " ".join(f"{width}x{height}" for width, height in facts["level_sizes"]) == row["level_sizes"]
            sides = [float(side) for side in re.findall(r"[\d.]+", row["um_per_px"].partition("(")[0])]
            if "wrong" in row["um_per_px"]:
                assert facts["tagged_pixel_size_xy_um"] == pytest.approx(sides * 2, rel=1e-3)
                sides = []
            assert facts["pixel_size_xy_um"] == (pytest.approx((sides * 2)[:2], rel=1e-4) if sides else None), row[
                "file"
            ]
            if names := re.search(r"channels: ([^;]+)", row["details"]):
                assert facts["channel_names"] == names[1].split(", ")
            planes = re.search(r"z planes: (\d+)", row["details"])
            assert facts["z_count"] == (int(planes[1]) if planes else 1), row["file"]
            assert Resampled(slide, 7.5, 7.5).read(0, 0, 9, 8).shape == (8, 9, facts["channels"])


@pytest.mark.parametrize(
    "name",
    [
        "slides/CMU-1-Small-Region.svs",
        "slides/1065626.svs",
        "slides/test3-DAPI-2-(387).ndpi",
        "slides/openslide_boxes.tiff",
        "dicom/boxes/boxes_0.dcm",
        "dicom/sm_image.dcm",
    ],
)
def test_pixels_agree_with_openslide(data, name):
    openslide = pytest.importorskip("openslide")
    with open_slide(data / "formats" / name) as slide, openslide.OpenSlide(data / "formats" / name) as other:
        width, height = min(slide.width // 2, 900), min(slide.height // 2, 900)
        x, y = slide.width // 2 - width // 2, slide.height // 2
        assert (
            difference(
                slide.read(x, y, width, height), np.asarray(other.read_region((x, y), 0, (width, height)))[..., :3]
            )
            < 0.5
        )


def test_every_tiff_agrees_with_tifffile(data):
    paths = sorted(data.glob("formats/slides/*tif*"))
    assert paths
    for path in paths:
        with tifffile.TiffFile(path) as tiff:
            expected, axes = tiff.asarray(), tiff.series[0].axes
        expected = expected[0] if axes[0] == "Z" else np.moveaxis(expected, 0, -1) if axes[0] != "Y" else expected
        assert np.array_equal(read_all(path), np.atleast_3d(expected)), path.name


@pytest.mark.parametrize(
    "name",
    ["dicom/CMU-1-Small-Region_jpeg", "zarr/CMU-1-Small-Region.ome.zarr.zip", "slides/CMU-1-Small-Region.webp.tiff"],
)
def test_conversions_of_one_scan_have_its_colours(data, name):
    with (
        open_slide(data / "formats" / name) as slide,
        open_slide(data / "formats/slides/CMU-1-Small-Region.svs") as scan,
    ):
        assert slide.is_rgb
        # Averaged, because one copy is heavily compressed.
        assert difference(*(shrink(each.read(1050, 1050, 900, 900), 9) for each in (slide, scan))) < 3


@pytest.mark.parametrize("name", ["openslide_small.svs", "test_orient6.tif"])
def test_a_file_that_lost_only_its_jpeg_tables_is_refused(data, tmp_path, name):
    (tmp_path / name).write_bytes((data / "formats/slides" / name).read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        open_slide(tmp_path / name)


def test_a_level_has_its_true_downsample_not_its_claimed_one(data):
    with open_slide(data / "formats/zarr/CMU-1-Small-Region.ome.zarr.zip") as slide:
        assert slide.levels[1].downsample_x == 2220 / 574


def test_a_hamamatsu_scan_under_another_name(data, tmp_path):
    path = tmp_path / "a.tif"
    path.write_bytes((data / "formats/slides/test3-DAPI-2-(387).ndpi").read_bytes())
    assert describe(path)["levels"] == 4
    with open_slide(path) as slide:
        assert slide.offset_from_centre_nm == (12538720, -96063)
