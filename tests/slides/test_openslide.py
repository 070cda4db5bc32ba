import numpy as np
import pytest

from qpcell.slides.folders import find_slides
from tests.slides.builders import describe, difference, read_all, shrink, tissue, write_leica, write_mirax

pytest.importorskip("openslide")


def test_a_leica_scan_is_cropped_to_its_bounds(tmp_path):
    pixels = tissue(320, 640)
    path = write_leica(tmp_path / "a.scn", pixels, 1200, 700)
    facts = describe(path)
    assert (facts["origin_px"], facts["pixel_size_um"]) == ([1200, 700], 0.5)
    assert np.array_equal(read_all(path), pixels)
    assert difference(read_all(path, level=1), shrink(pixels, 4)) < 0.1


def test_a_mirax_pair_is_one_slide_cropped_to_its_bounds(tmp_path):
    pixels = tissue(128, 192)
    path = write_mirax(tmp_path / "é.mrxs", pixels, 5, 2)
    assert find_slides([tmp_path]) == [path]
    for source in path, tmp_path / "é":
        facts = describe(source)
        assert (facts["origin_px"], facts["pixel_size_xy_um"]) == ([320, 128], [0.24, 0.25])
        assert np.array_equal(read_all(source), pixels)
