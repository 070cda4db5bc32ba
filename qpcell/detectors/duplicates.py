"""Telling when two detections are one nucleus."""

import numpy as np
from numpy.typing import NDArray


def near_pairs(xy: NDArray[np.float64], distance: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the pairs of points that are closer than `distance`, the lower index first."""
    from scipy.spatial import KDTree

    first, second = KDTree(xy).query_pairs(np.nextafter(distance, 0), output_type="ndarray").T
    return first, second


def overlap_test(xy: NDArray[np.float64], confidence: NDArray[np.floating], min_distance: float) -> NDArray[np.bool_]:
    """Which points have no more confident one closer than `min_distance`? Among equals, the earlier stays.

    A point goes whether or not its rival stays, so that no chain of decisions reaches beyond a tile's halo.
    """
    first, second = near_pairs(xy, min_distance)
    kept = np.ones(len(xy), bool)
    kept[np.where(confidence[first] >= confidence[second], second, first)] = False
    return kept
