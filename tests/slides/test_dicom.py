import imagecodecs
import numpy as np
import pytest

from qpcell.errors import InputError
from qpcell.slides.folders import find_slides
from qpcell.slides.opening import open_slide
from tests.slides.builders import describe, difference, noise, read_all, shrink, tissue, write_dicom

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid

PIXELS = tissue(150, 200)
PLANES = PIXELS[None, None]
JPEG = uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encode": JPEG, "PhotometricInterpretation": "YBR_FULL_422"},
        {"encode": JPEG, "fragments": 3},
        {"encode": JPEG, "fragments": 2, "has_bot": False},
        {"encode": (uid.JPEGLSLossless, imagecodecs.jpegls_encode)},
        {
            "encode": (uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
            "PhotometricInterpretation": "YBR_RCT",
        },
        {"keep": range(11, -1, -1)},
    ],
)
def test_encodings(tmp_path, options):
    assert difference(read_all(write_dicom(tmp_path / "a.dcm", PLANES, **options)), PIXELS) < 2


def test_run_length_encoding(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", PLANES))
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(tmp_path / "a.dcm")
    assert np.array_equal(read_all(tmp_path / "a.dcm"), PIXELS)


def test_a_series_opens_from_its_folder_or_any_file(tmp_path):
    folder = tmp_path / "case"
    write_dicom(folder / "1.2.3", PLANES)
    small = write_dicom(folder / "0.dcm", shrink(PIXELS, 3)[None, None])
    label = write_dicom(folder / "l.dcm", noise(1, 1, 300, 300, 3), ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"])
    for source in folder, small, label:
        facts = describe(source)
        assert (facts["level_sizes"], facts["pixel_size_xy_um"]) == ([[200, 150], [66, 50]], [0.25, 0.3])
        assert "Roe" not in str(facts)
    assert find_slides([tmp_path]) == find_slides([folder]) == [folder]
    other = write_dicom(folder / "other.dcm", PLANES, series="1.2.4")
    assert find_slides([folder]) == [small, other]
    assert describe(other)["levels"] == 1


@pytest.mark.parametrize("keep", [None, range(23, -1, -1)])
def test_optical_paths_and_focal_planes(tmp_path, keep):
    planes = noise(2, 3, 100, 70, 1, dtype="uint16")
    path = write_dicom(tmp_path / "a.dcm", planes, keep=keep)
    assert np.array_equal(read_all(path, z=2), np.dstack(planes[:, 2]))
    assert describe(path)["channel_names"] == ["Dye 0", "Dye 1"]


def test_unscanned_frames_are_white(tmp_path):
    expected = PIXELS.copy()
    expected[:64, :64] = 255
    assert np.array_equal(read_all(write_dicom(tmp_path / "a.dcm", PLANES, keep=range(1, 12))), expected)


def test_a_level_split_over_files(tmp_path):
    for first in 0, 6:
        tags = {
            "ConcatenationUID": "1.5",
            "ConcatenationFrameOffsetNumber": first,
            "DimensionOrganizationType": "TILED_FULL",
        }
        last = write_dicom(tmp_path / f"{first}.dcm", PLANES, keep=range(first, first + 6), **tags)
    assert np.array_equal(read_all(tmp_path), PIXELS)
    last.unlink()
    with pytest.raises(InputError, match="files are missing"):
        open_slide(tmp_path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"DimensionOrganizationType": ""}, "where its tiles belong"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "OVERVIEW", "NONE"]}, "no scan"),
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image Storage, not a whole-slide image"),
        ({"TotalPixelMatrixRows": 4_000_000_000}, "too few frames"),
        ({"NumberOfFrames": 2_000_000_000}, "cut short"),
    ],
)
def test_refusals(tmp_path, tags, message):
    with pytest.raises(InputError, match=message):
        open_slide(write_dicom(tmp_path / "a.dcm", PLANES, **tags))


@pytest.mark.parametrize("encode", [None, JPEG])
def test_a_truncated_file_is_refused_at_opening(tmp_path, encode):
    data = write_dicom(tmp_path / "a.dcm", PLANES, encode=encode).read_bytes()
    for length in 140, 400, 700, len(data) // 2, len(data) - 30:
        (tmp_path / "a.dcm").write_bytes(data[:length])
        for source in tmp_path, tmp_path / "a.dcm":
            with pytest.raises(InputError):
                open_slide(source)
