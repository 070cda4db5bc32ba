"""One-to-one pairing of two sets, given only the pairs that are allowed."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

Indices = NDArray[np.int64]

_BATCH_PAIRS = 2000
"""SciPy's solver takes time quadratic in its input, so separate clusters go to it about this many pairs at a time."""


def first_come(left: Indices, right: Indices, order: Indices) -> Indices:
    """Go through the pairs in `order`, and return the indices of those whose two ends were both still free."""
    left_taken, right_taken = bytearray(left.max(initial=0) + 1), bytearray(right.max(initial=0) + 1)
    chosen = []
    for pair, one, other in zip(order.tolist(), left[order].tolist(), right[order].tolist(), strict=True):
        if not (left_taken[one] or right_taken[other]):
            left_taken[one] = right_taken[other] = True
            chosen.append(pair)
    return np.sort(np.array(chosen, np.int64))


def best_total(left: Indices, right: Indices, gains: NDArray[np.float64]) -> Indices:
    """Return the indices of the one-to-one pairs whose `gains`, none negative, have the greatest sum."""
    if not len(gains):
        return np.empty(0, np.int64)
    nodes = left.max() + right.max() + 2
    graph = coo_array((np.ones(len(left), bool), (left, right + left.max() + 1)), shape=(nodes, nodes))
    cluster = connected_components(graph, directed=False)[1][left]
    alone = np.bincount(cluster)[cluster] == 1
    contested = np.flatnonzero(~alone)
    contested = contested[np.argsort(cluster[contested], kind="stable")]
    starts = np.flatnonzero(np.diff(cluster[contested], prepend=-1))
    cuts = starts[np.unique(starts // _BATCH_PAIRS, return_index=True)[1]]
    solved = [batch[_solve(left[batch], right[batch], gains[batch])] for batch in np.split(contested, cuts)[1:]]
    return np.sort(np.concatenate([np.flatnonzero(alone), *solved]))


def _solve(left: Indices, right: Indices, gains: NDArray[np.float64]) -> Indices:
    rows, columns = np.unique(left, return_inverse=True)[1], np.unique(right, return_inverse=True)[1]
    spare = np.arange(rows.max() + 1)
    # Each row gets a spare column that gains nothing. Whole numbers keep rounding from stalling the solver.
    weights = np.rint(np.concatenate([gains, np.zeros(len(spare))]) / max(gains.max(), 1e-300) * 2**36) + 1
    graph = coo_array((weights, (np.concatenate([rows, spare]), np.concatenate([columns, spare + columns.max() + 1]))))
    partner = min_weight_full_bipartite_matching(graph.tocsr(), maximize=True)[1]
    return np.flatnonzero(partner[rows] == columns)
