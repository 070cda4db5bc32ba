import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from qpcell.errors import UsageError
from qpcell.slides.opening import open_slide
from qpcell.slides.resampling import Resampled
from tests.slides.builders import difference, noise, tissue

DOWNSAMPLES = st.sampled_from([1, 2, 3, 8, 0.5 / 0.2271, 1.002]) | st.floats(0.4, 9)


def whole(grid):
    return grid.read(0, 0, grid.width, grid.height)


@given(
    dx=DOWNSAMPLES,
    dy=DOWNSAMPLES,
    dtype=st.sampled_from(["uint8", "uint16", "int8", "uint32", "float32", "float64"]),
    channels=st.sampled_from([1, 2, 3, 5]),
    corner=st.tuples(st.integers(-300, 400), st.integers(-300, 300)),
    size=st.tuples(st.integers(1, 300), st.integers(1, 200)),
)
def test_a_position_has_the_same_value_in_every_window(dx, dy, dtype, channels, corner, size):
    slide = open_slide(noise(311, 623, channels, dtype=dtype))
    mirrored = np.pad(whole(Resampled(slide, dx, dy)), [(300, 500), (300, 700), (0, 0)], "symmetric")
    window = Resampled(slide, dx, dy).read(*corner, *size)
    assert window.dtype == dtype
    assert np.array_equal(window, mirrored[corner[1] + 300 :, corner[0] + 300 :][: size[1], : size[0]])


@given(dx=DOWNSAMPLES, dy=DOWNSAMPLES)
def test_a_pixel_lies_where_the_grid_says(dx, dy):
    positions = np.stack(np.meshgrid(np.arange(700), np.arange(400)), axis=-1).astype(np.float32) + 0.5
    pixels = whole(Resampled(open_slide(positions), dx, dy))
    rows, columns = np.indices(pixels.shape[:2])
    centres = np.stack([(columns + 0.5) * dx, (rows + 0.5) * dy], axis=-1)
    assert np.abs(pixels - centres)[3:-3, 3:-3].max() < 0.02 * max(dx, dy, 2)


@pytest.mark.parametrize("factor", [1, 2, 3, 4, 16])
def test_whole_factors_give_the_mean_of_each_block(factor):
    pixels = noise(480, 960, 3, dtype="float32")
    means = pixels.reshape(480 // factor, factor, 960 // factor, factor, 3).mean(axis=(1, 3))
    assert np.allclose(whole(Resampled(open_slide(pixels), factor, factor)), means, atol=1e-6)


@pytest.mark.parametrize("downsample", [1.98, 0.5 / 0.2271, 3.3, 17.6])
def test_fine_stripes_do_not_alias(downsample):
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 500))
    assert np.abs(whole(Resampled(open_slide(stripes), downsample, downsample))[:, 1:-1] - 127.5).max() < 43


@pytest.mark.parametrize(("downsample", "method"), [(0.5 / 0.2271, cv2.INTER_AREA), (0.4, cv2.INTER_LINEAR)])
def test_agrees_with_resizing_the_whole_image(downsample, method):
    expected = cv2.resize(tissue(), None, fx=1 / downsample, fy=1 / downsample, interpolation=method)
    grid = Resampled(open_slide(tissue()), downsample, downsample)
    assert difference(grid.read(0, 0, 170, 130), expected[:130, :170]) < 0.3


@pytest.mark.parametrize(("downsample", "level"), [(1, 0), (3.5, 0), (3.95, 1), (4, 1), (9, 1)])
def test_reads_the_coarsest_level_that_is_fine_enough(tmp_path, downsample, level):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as tiff:
        tiff.write(np.full((403, 603), 10, np.uint8), tile=(64, 64), subifds=1)
        tiff.write(np.full((100, 150), 11, np.uint8), tile=(64, 64), subfiletype=1)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.levels[1].downsample_x == slide.levels[1].downsample_y == 4
        assert np.unique(whole(Resampled(slide, downsample, downsample))).tolist() == [10 + level]


def test_chosen_channels_are_those_of_the_whole():
    grid = Resampled(open_slide(noise(6, 200, 300, dtype="uint16")), 2.2, 2.2)
    assert np.array_equal(grid.read(5, 5, 60, 40, channels=[4, 1]), grid.read(5, 5, 60, 40)[..., [4, 1]])


def test_threads_read_what_one_thread_reads(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(900, 900, 3), tile=(64, 64), compression="zlib")
    expected = whole(Resampled(open_slide(noise(900, 900, 3)), 1.7, 1.7))
    with open_slide(tmp_path / "a.tif") as slide, ThreadPoolExecutor(8) as pool:
        grid = Resampled(slide, 1.7, 1.7)
        for start, window in enumerate(pool.map(lambda start: grid.read(start * 9, start * 7, 200, 200), range(32))):
            assert np.array_equal(window, expected[start * 7 :, start * 9 :][:200, :200])


def test_memory_does_not_grow_with_the_downsample():
    slide = open_slide(np.broadcast_to(np.uint8(7), (16_000, 16_000)))
    tracemalloc.start()
    pixels = whole(Resampled(slide, 5000, 5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pixels.shape == (4, 4, 1)
    assert (pixels == 7).all()
    assert peak < 30e6


def test_wrong_requests_are_usage_errors():
    slide = open_slide(noise(20, 20))
    for request in (
        lambda: Resampled(slide, 0, 1),
        lambda: Resampled(slide, 2, 2).read(0, 0, 0, 5),
        lambda: Resampled(slide, 2, 2).read(0, 0, 5, 5, channels=[1]),
        lambda: slide.read(10, 10, 11, 5),
        lambda: slide.read(0, 0, 5, 5, level=1),
    ):
        with pytest.raises(UsageError):
            request()
