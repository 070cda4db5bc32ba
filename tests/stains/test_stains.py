import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import qpcell
from qpcell.stains.deconvolution import DEFAULT_STAINS, Stains
from qpcell.stains.recognition import is_brightfield, named_nuclear_channel
from tests import tissue

QUPATH_TEXT = json.dumps(
    {
        "Name": "estimated",
        "Stain 1": "Hematoxylin",
        "Values 1": "0.6 0.75 0.3 ",
        "Stain 2": "AEC",
        "Values 2": "0.27 0.68 0.68",
        "Background": " 240 235 245",
    }
)


@pytest.mark.parametrize("name", ["he", "hdab", "hdab_bg"])
def test_deconvolution_equals_qupaths(data, name):
    with (data / "qupath/deconvolution/values.csv").open() as file:
        rows = list(csv.DictReader(file))
    stains = DEFAULT_STAINS.get(name) or replace(DEFAULT_STAINS["hdab"], background=(240, 235, 245))
    amounts = stains.separate(np.array([[[row[c] for c in "rgb"] for row in rows]], np.uint8))
    for number, ours in enumerate(amounts.values(), 1):
        np.testing.assert_allclose(ours[0], [float(row[f"{name}_{number}"]) for row in rows], atol=1e-5)


def test_a_labs_own_stains_recover_the_amounts_that_were_mixed():
    vectors = np.array([[0.6, 0.75, 0.3], [0.27, 0.68, 0.68]])
    density = np.array([0.5, 0.2]) @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    pixel = np.rint(np.array([240, 235, 245]) * 10**-density).astype(np.uint8)
    amounts = Stains.from_qupath(QUPATH_TEXT).separate(pixel[None, None])
    assert {name: value.item() for name, value in amounts.items()} == pytest.approx(
        {"Hematoxylin": 0.5, "AEC": 0.2}, abs=0.01
    )


@pytest.mark.parametrize(
    "text", ["{", "{}", QUPATH_TEXT.replace("0.27 0.68 0.68", "1.2 1.5 0.6"), QUPATH_TEXT.replace("240", "0")]
)
def test_unusable_stains_are_refused(text):
    with pytest.raises(qpcell.UsageError, match="setColorDeconvolutionStains"):
        Stains.from_qupath(text)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["CD3", "DAPI"], 1), (["Hoechst 33342"], 0), (["CK", "DNA1"], 1), (["EpCAM", "PI3K", "DNA-PK"], None)],
)
def test_nuclear_channels_are_known_by_name(names, expected):
    assert named_nuclear_channel(names) == expected


def framed(image):
    return np.pad(image, [(300, 300), (300, 300), (0, 0)])


def in_blue(image):
    return np.dstack([image * 0, image // 80, image // 16]).astype(np.uint8)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (lambda: tissue.brightfield()[0], "he"),
        (lambda: tissue.brightfield(strength=0.25)[0], "he"),
        (lambda: tissue.brightfield(strength=4)[0], "he"),
        (lambda: tissue.brightfield()[0].astype(np.uint16) * 16, "he"),
        (lambda: framed(tissue.brightfield()[0]), "he"),
        (lambda: tissue.brightfield()[0][..., 0], "he"),
        (lambda: tissue.brightfield(stain="hdab")[0], "hdab"),
        (lambda: tissue.brightfield(stain="haematoxylin")[0], "hdab"),
        (tissue.real_tissue, "hdab"),
        (lambda: tissue.fluorescence()[0], "fluorescence"),
        (lambda: tissue.fluorescence(spacing_um=9)[0], "fluorescence"),
        (lambda: in_blue(tissue.fluorescence()[0]), "fluorescence"),
    ],
)
def test_the_stain_is_recognised(image, expected):
    assert qpcell.detect(image(), pixel_size_um=0.5, nuclei_only=True).provenance["settings"]["stain"] == expected


def test_fluorescence_on_a_coloured_haze_is_not_brightfield():
    image = np.full((100, 100, 3), (48, 26, 14), np.uint8)
    image[:15] = 85, 50, 100
    assert not is_brightfield(image)


@pytest.mark.parametrize("name", ["502", "1029", "1590"])
def test_a_frame_full_of_heavy_dab_is_brightfield(data, name):
    with qpcell.open_slide(data / f"ihc/endonuke/images/{name}.jpg") as slide:
        heavier = (255 * (slide.read(0, 0, 200, 200) / 255) ** 1.5).astype(np.uint8)
    assert qpcell.detect(heavier, pixel_size_um=0.5, nuclei_only=True).provenance["settings"]["stain"] == "hdab"
