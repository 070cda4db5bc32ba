"""Pairing each predicted object with at most one true object."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from qpcell.evaluation.assignment import Indices, best_total, first_come
from qpcell.evaluation.overlap import Overlaps


@dataclass(frozen=True, eq=False)
class Matching:
    """One-to-one pairs, as indices into the predicted and the true objects."""

    predicted: Indices
    truth: Indices
    values: NDArray[np.float64]
    """Each pair's distance or IoU."""
    predicted_count: int
    truth_count: int


def match_outlines(overlaps: Overlaps, min_iou: float = 0.5) -> Matching:
    """Pair as many outlines as possible at an IoU of `min_iou` or more; among equals, with the greatest total IoU."""
    ious = overlaps.ious
    allowed = np.flatnonzero(ious >= min_iou)
    chosen = allowed[best_total(overlaps.predicted[allowed], overlaps.truth[allowed], len(allowed) + ious[allowed])]
    counts = len(overlaps.predicted_areas), len(overlaps.truth_areas)
    return Matching(overlaps.predicted[chosen], overlaps.truth[chosen], ious[chosen], *counts)


def match_points(
    predicted_xy: ArrayLike, truth_xy: ArrayLike, max_distance: float, *, greedy: bool = False
) -> Matching:
    """Pair points that lie within `max_distance`, in the units of the coordinates.

    The optimal pairing has the least total cost, where a pair costs its squared distance and each point left over
    costs the square of `max_distance`. The greedy one takes the closest pairs first.
    """
    predicted = np.asarray(predicted_xy, np.float64).reshape(-1, 2)
    truth = np.asarray(truth_xy, np.float64).reshape(-1, 2)
    ours, theirs = (KDTree(xy, balanced_tree=False) for xy in (predicted, truth))
    near = ours.sparse_distance_matrix(theirs, max_distance, output_type="ndarray")
    left, right, distances = near["i"], near["j"], near["v"]
    if greedy:
        chosen = first_come(left, right, np.lexsort((right, left, distances)))
    else:
        chosen = best_total(left, right, 2 * max_distance**2 - distances**2)
    return Matching(left[chosen], right[chosen], distances[chosen], len(predicted), len(truth))
