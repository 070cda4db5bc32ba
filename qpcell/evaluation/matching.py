"""Pairing each predicted object with at most one true object."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from qpcell.errors import InputError
from qpcell.evaluation.assignment import Indices, best_total, first_come
from qpcell.evaluation.overlap import Overlaps
from qpcell.objects.geometry import Geometries

MAX_PAIRS = 30_000_000
"""Each takes about 100 bytes."""

_HIT_GAIN = 1e4
"""Outweighs the IoU that any chain of overlapping nuclei could give up for one more hit."""


@dataclass(frozen=True, eq=False)
class Matching:
    """One-to-one pairs, as indices into the predicted and the true objects."""

    predicted: Indices
    truth: Indices
    values: NDArray[np.float64]
    """Each pair's distance or IoU."""
    predicted_count: int
    truth_count: int

    def swapped(self) -> "Matching":
        return Matching(self.truth, self.predicted, self.values, self.truth_count, self.predicted_count)


def match_outlines(overlaps: Overlaps, min_iou: float = 0.5) -> Matching:
    """Pair as many outlines as possible at an IoU of `min_iou` or more; among equals, with the greatest total IoU."""
    ious = overlaps.ious
    allowed = np.flatnonzero(ious >= min_iou)
    chosen = allowed[best_total(overlaps.predicted[allowed], overlaps.truth[allowed], _HIT_GAIN + ious[allowed])]
    counts = len(overlaps.predicted_areas), len(overlaps.truth_areas)
    return Matching(overlaps.predicted[chosen], overlaps.truth[chosen], ious[chosen], *counts)


def match_points(
    predicted_xy: ArrayLike, truth_xy: ArrayLike, max_distance: float, *, greedy: bool = False
) -> Matching:
    """Pair points that lie within `max_distance`, in the units of the coordinates.

    The optimal pairing has the least total cost, where a pair costs its squared distance and each point left over
    costs the square of `max_distance`. The greedy one takes the closest pairs first.
    """
    ours, theirs = (KDTree(np.reshape(xy, (-1, 2)), balanced_tree=False) for xy in (predicted_xy, truth_xy))
    if ours.n * theirs.n > MAX_PAIRS:
        sample = ours.data[ours.indices[:: ours.n // 200 + 1]]
        if (pairs := theirs.query_ball_point(sample, max_distance, return_length=True).mean() * ours.n) > MAX_PAIRS:
            raise InputError(
                f"About {pairs:,.0f} pairs of points lie within {max_distance:g} px, and the most is {MAX_PAIRS:,}. "
                "Check the pixel size, or give a smaller distance."
            )
    near = ours.sparse_distance_matrix(theirs, max_distance, output_type="ndarray")
    left, right, distances = near["i"], near["j"], near["v"]
    if greedy:
        chosen = first_come(left, right, np.lexsort((right, left, distances)))
    else:
        # Numbered in the trees' order, neighbours lie close in memory.
        ranks = np.argsort(ours.indices)[left], np.argsort(theirs.indices)[right]
        chosen = best_total(*ranks, 2 * max_distance**2 - distances**2)
    return Matching(left[chosen], right[chosen], distances[chosen], ours.n, theirs.n)


def match_inside(outlines: Geometries, centres_xy: NDArray[np.float64], xy: NDArray[np.float64]) -> Matching:
    """Give each point in turn the first unused outline that holds it. Distances are to the outlines' `centres_xy`."""
    point, outline = shapely.STRtree(outlines.to_shapely()).query(shapely.points(xy), predicate="intersects")
    chosen = first_come(outline, point, np.lexsort((outline, point)))
    outline, point = outline[chosen], point[chosen]
    return Matching(outline, point, np.hypot(*(centres_xy[outline] - xy[point]).T), len(outlines), len(xy))
