"""The exact area that two polygons share, for many pairs at once, and without building their intersection.

A vertical line crosses a polygon's edges equally often in each direction. So the length of it inside two polygons is
-½ Σ ±|Δy| over each pair of their crossings, and the area is that sum integrated along x. Touching corners and shared
edges are no special case.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.evaluation.assignment import Indices
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import owners_of, ranges

Floats = NDArray[np.float64]

_PAIRS_AT_ONCE = 300  # their edges stay in the processor's cache
_NOISE_PX2 = 1e-6


def shared_areas(left: NDArray[np.object_], right: NDArray[np.object_], ours: Indices, theirs: Indices) -> Floats:
    """Return the area that each of `left[ours]` shares with its `right[theirs]`. All must be valid polygons."""
    if not len(ours):
        return np.empty(0)
    (left_rows, ours), (right_rows, theirs) = (np.unique(each, return_inverse=True) for each in (ours, theirs))
    one, other = _Edges.of(left[left_rows]), _Edges.of(right[right_rows])
    chunks = (slice(start, start + _PAIRS_AT_ONCE) for start in range(0, len(ours), _PAIRS_AT_ONCE))
    areas = np.concatenate([_areas(one, other, ours[rows], theirs[rows]) for rows in chunks])
    return np.where(areas > _NOISE_PX2, areas, 0)


@dataclass(frozen=True, eq=False)
class _Edges:
    """The edges that are not vertical, by polygon and then by their left end, where they have the height `y`."""

    offsets: Indices
    left: Floats
    right: Floats
    y: Floats
    slope: Floats
    direction: Floats
    bounds: Floats

    @classmethod
    def of(cls, shapes: NDArray[np.object_]) -> _Edges:
        polygons = Geometries.from_shapely(shapely.orient_polygons(shapes))
        (x, y), owners = polygons.xy.T, owners_of(polygons.vertex_offsets)
        step = np.diff(x, append=0)
        step[polygons.ring_offsets[1:] - 1] = 0
        at = np.flatnonzero(step)
        at = at[np.argsort(owners[at] + 1j * np.minimum(x[at], x[at + 1]), kind="stable")]
        backwards, slope = step[at] < 0, (y[at + 1] - y[at]) / step[at]
        offsets, first = np.searchsorted(owners[at], np.arange(len(shapes) + 1)), at + backwards
        return cls(offsets, x[first], x[at + ~backwards], y[first], slope, np.sign(step[at]), polygons.bounds())

    def spans(self, rows: Indices, low: Floats, high: Floats) -> tuple[Indices, Indices, Floats, Floats]:
        """Return the pair, number and ends of each edge between `low` and `high`, with the pairs laid end to end."""
        counts = self.offsets[rows + 1] - self.offsets[rows]
        pair, edge = np.repeat(np.arange(len(rows)), counts), ranges(self.offsets[rows], counts)
        start, stop = np.maximum(self.left[edge], low[pair]), np.minimum(self.right[edge], high[pair])
        kept = np.flatnonzero(start < stop)
        widths = np.fmax(high - low, 0) + 1
        shift = (np.cumsum(widths) - widths - low)[pair[kept]]
        return pair[kept], edge[kept], start[kept] + shift, stop[kept] + shift


def _areas(one: _Edges, other: _Edges, ours: Indices, theirs: Indices) -> Floats:
    low = np.maximum(one.bounds[ours, 0], other.bounds[theirs, 0])
    high = np.minimum(one.bounds[ours, 2], other.bounds[theirs, 2])
    (pair, a, a_start, a_stop), (_, b, b_start, b_stop) = one.spans(ours, low, high), other.spans(theirs, low, high)
    # Of two edges with some x in common, one starts within the other.
    a_first, b_second = _between(np.searchsorted(b_start, a_start), np.searchsorted(b_start, a_stop))
    b_first, a_second = _between(np.searchsorted(a_start, b_start, "right"), np.searchsorted(a_start, b_stop))
    rows = np.concatenate([a_first, a_second])
    a, b = a[rows], b[np.concatenate([b_second, b_first])]
    a_left, b_left, a_slope, b_slope = one.left[a], other.left[b], one.slope[a], other.slope[b]
    x = np.maximum(a_left, b_left)
    width = np.minimum(one.right[a], other.right[b]) - x
    before = one.y[a] - other.y[b] + a_slope * (x - a_left) - b_slope * (x - b_left)
    after = before + (a_slope - b_slope) * width
    gaps = np.abs(before) + np.abs(after)
    gaps += 2 * np.minimum(before * after, 0) / np.maximum(gaps, _NOISE_PX2)  # two triangles, where the edges cross
    return np.bincount(pair[rows], one.direction[a] * other.direction[b] * width * gaps, len(ours)) / -4


def _between(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    counts = np.maximum(stops - starts, 0)
    return np.repeat(np.arange(len(counts)), counts), ranges(starts, counts)
