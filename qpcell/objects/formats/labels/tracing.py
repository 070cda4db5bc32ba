"""Outlines along pixel edges, for all labels at once.

Only corners are found, so the cost after one look at each pixel follows the outlines' vertices. Along any row or
column of the grid, a label's corners pair up into its edges; sorting finds the pairs, and so links corners into rings.
Pixels that touch only diagonally are separate parts, which keeps every polygon valid.
"""

from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from shapely import GeometryType

from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import offsets_of, ranges

CORNER = np.dtype([("label", "i8"), ("x", "i4"), ("y", "i4"), ("turn", "u1")])
# A corner's `turn` says where its two edges lie, and whether the label fills three of the four pixels around it.
_RIGHT, _DOWN, _CONCAVE = 1, 2, 4

Indices = NDArray[np.int64]


def find_corners(pixels: NDArray[np.integer], x: int, y: int) -> NDArray[np.void]:
    """Return the corners at the grid points inside an array, the first of which is (x, y)."""
    across, down = pixels[:, 1:] != pixels[:, :-1], pixels[1:] != pixels[:-1]
    turning = (across[1:] | across[:-1]) & (down[:, 1:] | down[:, :-1])
    rows, columns = np.divmod(np.flatnonzero(turning), turning.shape[1])
    around = [pixels[rows + (quarter >> 1), columns + (quarter & 1)] for quarter in range(4)]
    found = []
    for quarter, own in enumerate(around):
        beside, over, opposite = (around[quarter ^ flip] for flip in (_RIGHT, _DOWN, _RIGHT | _DOWN))
        convex = (own != 0) & (own != beside) & (own != over)
        concave = (opposite != 0) & (opposite != own) & (opposite == beside) & (opposite == over)
        for chosen, labels, turn in (convex, own, quarter), (concave, opposite, quarter | _CONCAVE):
            at = np.flatnonzero(chosen)
            corners = np.empty(len(at), CORNER)
            corners["label"], corners["turn"] = labels[at], turn
            corners["x"], corners["y"] = columns[at] + x, rows[at] + y
            found.append(corners)
    return np.concatenate(found)


def trace(corners: NDArray[np.void]) -> tuple[Geometries, Indices]:
    """Return one polygon for each connected part, ordered by label, and the corner that each vertex came from.

    `corners` must hold all the corners of the labels that it has.
    """
    _, label = np.unique(corners["label"], return_inverse=True)
    x, y, turn = (corners[field].astype(np.int64) for field in ("x", "y", "turn"))
    # Coordinates take 20 bits. Where two corners share a point, the one whose edge ends there sorts first.
    by_row = np.argsort(label << 41 | y << 21 | x << 1 | turn & _RIGHT)
    label, x, y, turn = label[by_row], x[by_row], y[by_row], turn[by_row]
    by_column = np.argsort(label << 41 | x << 21 | y << 1 | turn >> 1 & 1)
    each = np.arange(len(label))
    vertical = np.empty_like(each)
    vertical[by_column] = by_column[each ^ 1]
    # With the label on the right, an outline leaves a top-left or bottom-right convex corner horizontally.
    following = np.where((turn ^ turn >> 1 ^ turn >> 2) & 1, vertical, each ^ 1)

    ring = _cycles(following)
    # A ring that meets itself at a point is really two rings.
    pinches = np.flatnonzero((x[1:] == x[:-1]) & (y[1:] == y[:-1]) & (ring[1:] == ring[:-1]))
    if len(pinches):
        following[pinches], following[pinches + 1] = following[pinches + 1], following[pinches]
        ring = _cycles(following)

    counts = np.bincount(ring)
    firsts = np.empty(len(counts), np.int64)
    firsts[ring[::-1]] = each[::-1]
    offsets = offsets_of(counts + 1)
    order = np.insert(_in_order(following, ring, firsts), counts.cumsum(), firsts)
    rings = Geometries.from_rings(np.column_stack([x[order], y[order]]).astype(np.float64), offsets)

    # A ring starts at its top-left corner, from which a shell goes right and a hole goes down.
    is_hole = x[following[firsts]] == x[firsts]
    shell = _shells(rings, label[firsts], is_hole)
    by_part = np.lexsort((is_hole, firsts[shell]))
    vertices = ranges(offsets[by_part], counts[by_part] + 1)
    part_offsets = np.append(np.flatnonzero(~is_hole[by_part]), len(by_part))
    parts = Geometries(
        np.full(len(part_offsets) - 1, GeometryType.POLYGON, np.int8),
        rings.xy.take(vertices, axis=0),
        offsets_of(counts[by_part] + 1),
        part_offsets,
        np.arange(len(part_offsets)),
        checked=True,
    )
    return parts, by_row[order[vertices]]


def joined(parts: Geometries, labels: Indices) -> tuple[Geometries, Indices]:
    """Make one object of the parts that share a label, and return each object's label."""
    distinct, counts = np.unique(labels, return_counts=True)
    kinds = np.where(counts > 1, GeometryType.MULTIPOLYGON, GeometryType.POLYGON).astype(np.int8)
    return replace(parts, kinds=kinds, object_offsets=offsets_of(counts)), distinct


def _graph(following: Indices) -> csr_array:
    size = len(following)
    return csr_array((np.ones(size), following.astype(np.int32), np.arange(size + 1, dtype=np.int32)), (size, size))


def _cycles(following: Indices) -> Indices:
    return connected_components(_graph(following), connection="strong")[1]


def _in_order(following: Indices, ring: Indices, firsts: Indices) -> Indices:
    """Return the corners ring by ring. Each ring's end is led to the next one's start, to make a single walk."""
    walk = np.where(following == firsts[ring], np.roll(firsts, -1)[ring], following)
    return breadth_first_order(_graph(walk), firsts[0], return_predecessors=False)


def _shells(rings: Geometries, labels: Indices, is_hole: NDArray[np.bool_]) -> Indices:
    """Return the shell that each ring belongs to: itself, or for a hole the smallest of its label's around it."""
    shells, holes = np.flatnonzero(~is_hole), np.flatnonzero(is_hole)
    shell_of_label = np.empty(labels.max() + 1, np.int64)
    shell_of_label[labels[shells]] = shells
    result = np.where(is_hole, shell_of_label[labels], np.arange(len(labels)))
    holes = holes[np.bincount(labels[shells])[labels[holes]] > 1]
    if len(holes):
        shells = shells[np.isin(labels[shells], labels[holes])]
        polygons = rings[shells].to_shapely()
        # The pixel above a hole's first corner belongs to the part that has the hole.
        probes = shapely.points(rings.xy[rings.ring_offsets[holes]] + (0.5, -0.5))
        shell, hole = shapely.STRtree(probes).query(polygons, predicate="contains")
        own = np.flatnonzero(labels[shells[shell]] == labels[holes[hole]])
        largest_first = own[np.argsort(-shapely.area(polygons)[shell[own]])]
        result[holes[hole[largest_first]]] = shells[shell[largest_first]]
    return result
