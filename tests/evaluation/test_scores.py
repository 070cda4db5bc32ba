import math

import numpy as np
import pytest
import shapely

from qpcell.errors import InputError
from qpcell.evaluation.intersection import shared_areas
from qpcell.evaluation.scores import Counts, OutlineCounts, score_outlines, score_points
from qpcell.objects.geometry import Geometries
from tests.evaluation.builders import dense_scores, labels_of, masks_in, masks_of, stars

SHAPE = (70, 90)


def crowded_pair(seed):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, SHAPE[::-1], (30, 2))
    return stars(centres[5:] + rng.normal(0, 1.5, (25, 2)), rng), stars(centres[:27], rng)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("min_iou", [0.2, 0.5])
@pytest.mark.parametrize("rastered", [(False, True), (True, False), (True, True)])
def test_pixel_scores_equal_those_of_dense_masks(seed, min_iou, rastered):
    sides = [labels_of(side, SHAPE) if flat else side for side, flat in zip(crowded_pair(seed), rastered, strict=True)]
    ours, theirs = (masks_of(side, SHAPE) if isinstance(side, Geometries) else masks_in(side) for side in sides)
    shared = (ours[:, None] & theirs).sum((2, 3))
    counts = score_outlines(*sides, min_iou)
    assert (counts.predicted, counts.truth) == shared.shape
    assert (counts.hits, counts.pq, counts.aji) == pytest.approx(
        dense_scores(shared, ours.sum((1, 2)), theirs.sum((1, 2)), min_iou)
    )
    assert counts.dice == pytest.approx(
        2 * (ours.any(0) & theirs.any(0)).sum() / (ours.any(0).sum() + theirs.any(0).sum())
    )


@pytest.mark.parametrize("seed", range(4))
def test_polygon_scores_equal_those_of_all_pairs_far_from_the_origin(seed):
    sides = [side.with_xy(side.xy + 400_000) for side in crowded_pair(seed)]
    ours, theirs = (side.to_shapely() for side in sides)
    shared = shapely.area(shapely.intersection(ours[:, None], theirs))
    counts = score_outlines(*sides)
    assert (counts.hits, counts.pq, counts.aji) == pytest.approx(
        dense_scores(shared, shapely.area(ours), shapely.area(theirs), 0.5)
    )
    one, other = shapely.union_all(ours), shapely.union_all(theirs)
    assert counts.dice == pytest.approx(2 * (one & other).area / (one.area + other.area))


@pytest.mark.parametrize("origin", [0, 400_000.37])
@pytest.mark.parametrize("grid", [None, 1])
def test_shared_areas_equal_shapelys_with_holes_parts_and_shared_edges(origin, grid):
    corners = np.random.default_rng(0).uniform(0, 12, (40, 9, 2))
    scribbles = shapely.polygons((corners.round() if grid else corners) + origin)
    shapes = shapely.make_valid(scribbles, method="structure", keep_collapsed=False)
    frame = shapely.box(*np.add([-1, -1, 13, 13], origin))
    shapes = np.concatenate([shapes, shapely.difference(frame, shapes[:9]), [shapely.Polygon()]])
    ours, theirs = np.indices((len(shapes),) * 2).reshape(2, -1)
    expected = shapely.area(shapely.intersection(shapes[ours], shapes[theirs]))
    found = shared_areas(shapes, shapes, ours, theirs)
    assert found == pytest.approx(expected, abs=2e-6)
    assert not found[expected == 0].any()


def test_scores_worked_by_hand():
    truth = np.array([[1, 1, 1, 1, 0, 2, 2, 0, 0]])
    counts = score_outlines(np.array([[0, 7, 7, 7, 0, 0, 0, 0, 3]]), truth)
    assert (counts.f1, counts.pq, counts.aji, counts.dice) == (0.5, 0.375, 3 / 7, 0.6)


@pytest.mark.parametrize("nothing", [Geometries.concat([]), np.zeros(SHAPE, np.uint8)])
def test_an_empty_side_is_all_misses_or_all_false_alarms(nothing):
    some = crowded_pair(0)[1]
    assert (score_outlines(nothing, some).misses, score_outlines(some, nothing).false_alarms) == (27, 27)
    assert score_outlines(nothing, some).f1 == 0
    assert math.isnan(score_outlines(nothing, nothing).f1)


def test_counts_pool_over_images():
    parts = [score_outlines(*crowded_pair(seed)) for seed in range(2)]
    apart = [[side.with_xy(side.xy + 500 * seed) for side in crowded_pair(seed)] for seed in range(2)]
    pooled, whole = sum(parts, OutlineCounts()), score_outlines(*map(Geometries.concat, zip(*apart, strict=True)))
    assert (pooled.f1, pooled.pq, pooled.aji, pooled.dice) == pytest.approx((whole.f1, whole.pq, whole.aji, whole.dice))


def test_points_count_once_and_only_within_the_limit():
    assert score_points([(0, 0), (1, 0), (50, 5), (90, 0)], [(0, 0), (50, 0), (96, 0)], 5) == Counts(2, 2, 1)
    assert score_points([], [(0, 0)], 5) == Counts(0, 0, 1)


def test_label_images_of_different_sizes_are_refused():
    with pytest.raises(InputError, match="same size"):
        score_outlines(np.ones((4, 6), int), np.ones((6, 4), int))
