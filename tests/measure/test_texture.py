import cv2
import numpy as np
import pytest
from scipy import ndimage

from qpcell.measure import texture


def test_directional_codes_are_those_of_the_kirsch_masks():
    grey = np.random.default_rng(0).integers(256, size=(20, 24), dtype=np.uint8)
    east = np.array([[-3, -3, 5], [-3, 0, 5], [-3, -3, 5]])
    north_east = np.array([[-3, 5, 5], [-3, 0, 5], [-3, -3, -3]])
    masks = [np.rot90(mask, turn) for turn in range(4) for mask in (east, north_east)]
    responses = np.stack([ndimage.correlate(grey.astype(int), mask)[1:-1, 1:-1].ravel() for mask in masks], 1)
    codes = [sum(2**bit for bit in sorted(range(8), key=lambda bit: -abs(row[bit]))[:3]) for row in responses]
    expected = [codes.count(code) / len(codes) for code in range(256) if code.bit_count() == 3]
    assert texture.directional_pattern(grey) == pytest.approx(expected)


def test_a_ramp_is_one_wave_round_each_circle():
    ramp = np.tile(np.arange(32, dtype=np.uint8) * 6, (32, 1))
    expected = np.zeros((4, 8))
    expected[:, 0] = 6 * np.arange(1, 5) / 2
    assert texture.frequency_pattern(ramp) == pytest.approx(expected.ravel(), abs=1e-3)


def test_the_shape_is_that_of_the_piece_at_the_centre():
    grey = np.full((201, 201), 200, np.uint8)
    cv2.ellipse(grey, (100, 100), (50, 30), 30, 0, 360, 40, -1)
    grey[:40] = 40
    area, _, eccentricity, _, solidity, length, offset, pieces = texture.dark_shape(grey)
    assert [area, eccentricity, solidity, length, pieces] == pytest.approx([np.pi * 1500, 0.8, 1, 100, 2], rel=0.03)
    assert offset < 1


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_patch_has_all_its_features(value):
    features = texture.patch_features(np.full((48, 48, 3), value, np.uint8))
    assert np.isfinite(features).sum() == 150
    assert features[96 + 8 * (value > 0)] == 1
