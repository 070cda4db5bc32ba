"""The shared steps, against independent answers."""

import numpy as np
import pytest
import shapely
from scipy import ndimage
from skimage import segmentation

from qpcell.detectors.classical.clumps import basins
from qpcell.detectors.classical.snakes import chan_vese, geodesic
from qpcell.detectors.duplicates import overlap_test
from qpcell.detectors.outlines import Blobs, outlines


def hills(seed, shape=(70, 90)):
    plane = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return (plane / plane.std()).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_basins_are_those_of_a_walk_uphill(seed):
    # Whole numbers, all different, so that there are no ties and rounding changes nothing.
    smooth = hills(seed)
    height = smooth.argsort(axis=None).argsort().reshape(smooth.shape).astype(np.float32)
    mask = smooth > -0.3
    padded, peaks = np.pad(np.where(mask, height, -1), 1, constant_values=-1), []
    for y, x in np.argwhere(mask):
        while (step := padded[y : y + 3, x : x + 3].argmax()) != 4:
            y, x = y + step // 3 - 1, x + step % 3 - 1
        peaks.append(height[y, x])
    labels = basins(height, mask, 1)
    assert np.array_equal(labels > 0, mask)
    assert len({*zip(peaks, labels[mask], strict=True)}) == len({*peaks}) == len({*labels[mask]}) > 5


@pytest.mark.parametrize("seed", range(5))
def test_any_label_gives_a_valid_polygon_of_its_own_area(seed):
    labels, count = ndimage.label(hills(seed) > 0.2 * seed)
    blobs = Blobs.of(labels, hills(seed))
    polygons = outlines(labels, blobs).to_shapely()
    assert len(polygons) == count
    assert shapely.is_valid(polygons).all()
    assert shapely.area(polygons) == pytest.approx(ndimage.sum_labels(labels > 0, labels, blobs.label))
    assert blobs.mean == pytest.approx(ndimage.mean(hills(seed), labels, blobs.label), abs=1e-6)


@pytest.mark.parametrize(("long_px", "short_px", "slack"), [(4, 4, 0), (9, 6, 0), (20, 5, 0.06)])
def test_outlines_of_ellipses_are_close_and_smooth(long_px, short_px, slack):
    """At least as close as the pixels that they were made from, unless so long that few rays reach the tips."""
    rng, (y, x) = np.random.default_rng(0), np.indices((64, 64)) + 0.5
    for _ in range(10):
        ellipse = shapely.affinity.scale(shapely.Point(rng.uniform(31, 33, 2)).buffer(1), long_px, short_px)
        ellipse = shapely.affinity.rotate(ellipse, rng.uniform(0, 180))
        labels = shapely.contains_xy(ellipse, x, y).astype(np.int32)
        (polygon,) = outlines(labels, Blobs.of(labels, labels)).to_shapely()
        pixels = shapely.union_all(shapely.box(*(axis[labels > 0] + half for half in (-0.5, 0.5) for axis in (x, y))))
        ours, theirs = ((shape & ellipse).area / (shape | ellipse).area for shape in (polygon, pixels))
        assert ours > theirs - slack
        assert polygon.length == pytest.approx(ellipse.length, rel=0.1)


def test_overlap_test_keeps_points_without_a_stronger_neighbour():
    rng = np.random.default_rng(0)
    xy, confidence = rng.uniform(0, 100, (300, 2)), rng.random(300)
    near = np.linalg.norm(xy[:, None] - xy, axis=2) < 5
    assert np.array_equal(overlap_test(xy, confidence, 5), ~(near & (confidence > confidence[:, None])).any(axis=1))
    assert overlap_test(np.array([[0.0, 0], [5, 0], [9, 0]]), np.ones(3), 5).tolist() == [True, True, False]


# The image's border is treated differently, and that travels inwards. scikit-image alternates its smoothing from
# call to call, so the numbers of iterations are even.
INNER = np.s_[14:-14, 14:-14]


def test_chan_vese_takes_scikit_images_steps():
    image = (hills(0) > 0.4).astype(float)
    start = segmentation.checkerboard_level_set(image.shape, 4).astype(bool) | (hills(0) > 1)
    expected = segmentation.morphological_chan_vese(image, 4, start)
    assert np.array_equal(chan_vese(start, image > 0, 4)[INNER], expected[INNER])
    assert 0.1 < expected[INNER].mean() < 0.9


def test_geodesic_contours_take_scikit_images_steps():
    flatness, start = hills(1), hills(2) > -0.8
    expected = segmentation.morphological_geodesic_active_contour(flatness, 4, start, threshold=0.1, balloon=-1)
    assert np.array_equal(geodesic(start, flatness, 0.1, 4)[INNER], expected[INNER])
    assert 0.1 < expected[INNER].mean() < 0.9
