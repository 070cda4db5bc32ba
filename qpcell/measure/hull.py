"""Convex hulls of many small outlines, and the diameters that follow from them.

GEOS has all of these, one geometry at a time; these array forms are several times as fast on cells.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries, Offsets, offsets_of, owners_of

Floats = NDArray[np.float64]


class Hulls:
    """The convex hull of each geometry. Every geometry needs at least one vertex."""

    def __init__(self, geometries: Geometries) -> None:
        offsets = geometries.vertex_offsets
        counts = np.diff(offsets)
        owner = owners_of(offsets)
        x, y = (axis - np.repeat(np.add.reduceat(axis, offsets[:-1]) / counts, counts) for axis in geometries.xy.T)
        # In order of angle about an inner point, dropping every inward corner until none is left gives the hull.
        kept = np.argsort(owner * 8.0 + _pseudo_angle(x, y), kind="stable")
        x, y = x[kept], y[kept]
        fresh = np.ones(len(x), bool)
        fresh[1:] = (x[1:] != x[:-1]) | (y[1:] != y[:-1])
        fresh[offsets[:-1]] = True
        keep = fresh
        while True:
            offsets = offsets_of(np.add.reduceat(keep, offsets[:-1], dtype=np.int64))
            at = np.flatnonzero(keep)
            x, y, kept = x[at], y[at], kept[at]
            dx, dy = following(x, offsets) - x, following(y, offsets) - y
            keep = preceding(dx, offsets) * dy - preceding(dy, offsets) * dx > -1e-12
            if keep.all():
                break
        self._xy, self._kept, self._x, self._y, self._offsets = geometries.xy, kept, x, y, offsets

    def polygons(self) -> Geometries:
        closed = np.insert(self._kept, self._offsets[1:], self._kept[self._offsets[:-1]])
        return Geometries.from_rings(self._xy[closed], self._offsets + np.arange(len(self._offsets)))

    def min_diameters(self) -> Floats:
        """The least distance between two parallel lines that enclose the hull."""
        widths = np.empty(len(self._offsets) - 1)
        for rows, x, y in self._padded:
            dx, dy = np.roll(x, -1, axis=0) - x, np.roll(y, -1, axis=0) - y
            length = np.sqrt(dx * dx + dy * dy)
            with np.errstate(invalid="ignore"):
                inward_x, inward_y = (-dy / length).astype(np.float32), (dx / length).astype(np.float32)
            far = np.full_like(inward_x, -np.inf)
            for vertex_x, vertex_y in zip(x.astype(np.float32), y.astype(np.float32), strict=True):
                np.maximum(far, inward_x * vertex_x + inward_y * vertex_y, out=far)
            widths[rows] = np.fmin.reduce(far - inward_x * x - inward_y * y, axis=0)
        return np.nan_to_num(widths)

    def max_diameters(self) -> Floats:
        """The diameter of the smallest circle that encloses the hull."""
        diameters = np.empty(len(self._offsets) - 1)
        for rows, x, y in self._padded:
            diameters[rows] = 2 * _enclosing_radii(x, y)
        return diameters

    def longest_chords(self) -> Floats:
        chords = np.empty(len(self._offsets) - 1)
        for rows, x, y in self._padded:
            squared = [((x - x[k]) ** 2 + (y - y[k]) ** 2).max(axis=0) for k in range(len(x))]
            chords[rows] = np.sqrt(np.max(squared, axis=0))
        return chords

    @cached_property
    def _padded(self) -> list[tuple[NDArray[np.int64], Floats, Floats]]:
        """Hulls of similar size as arrays of (vertex, hull), the last vertex repeated to fill them."""
        return [(rows, self._x[at], self._y[at]) for rows, at in _size_groups(self._offsets)]


def following(values: Floats, offsets: Offsets) -> Floats:
    """Return the value at the next vertex of each open ring."""
    shifted = np.roll(values, -1)
    shifted[offsets[1:] - 1] = values[offsets[:-1]]
    return shifted


def preceding(values: Floats, offsets: Offsets) -> Floats:
    """Return the value at the previous vertex of each open ring."""
    shifted = np.roll(values, 1)
    shifted[offsets[:-1]] = values[offsets[1:] - 1]
    return shifted


def _pseudo_angle(x: Floats, y: Floats) -> Floats:
    """Rises with the angle from 0 to 4, and is far cheaper than an arctangent."""
    return 2 + np.copysign(1 - x / (np.abs(x) + np.abs(y) + 1e-300), y)


def _size_groups(offsets: Offsets) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    counts = np.diff(offsets)
    size_class = np.ceil(np.log2(np.maximum(counts, 32)))
    for size in np.unique(size_class):
        members = np.flatnonzero(size_class == size)
        for rows in np.array_split(members, -(-len(members) * 2**size // 2**15)):  # pieces that stay in cache
            if len(rows):
                yield rows, offsets[rows] + np.minimum(np.arange(counts[rows].max())[:, None], counts[rows] - 1)


def _enclosing_radii(x: Floats, y: Floats) -> Floats:
    """Elzinga and Hearn's method: grow a circle that rests on two or three vertices until it holds the farthest."""
    radii = np.zeros(x.shape[1])
    active = np.arange(x.shape[1])
    start = (x * x + y * y).argmax(axis=0)
    centre_x, centre_y = x[start, active], y[start, active]
    rest_x, rest_y = np.tile(centre_x, (3, 1)), np.tile(centre_y, (3, 1))
    pairs = np.array([[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
    while True:
        squared = (x - centre_x) ** 2 + (y - centre_y) ** 2
        outside = np.flatnonzero(squared.max(axis=0) > radii[active] ** 2 * (1 + 1e-7))
        if not len(outside):
            return radii
        active, x, y, each = active[outside], x[:, outside], y[:, outside], np.arange(len(outside))
        far = squared[:, outside].argmax(axis=0)
        far_x, far_y = x[far, each], y[far, each]
        rest_x, rest_y = rest_x[:, outside] - far_x, rest_y[:, outside] - far_y

        # The new circle passes through the far vertex, now the origin, and one or two of the old ones.
        norms = rest_x**2 + rest_y**2
        a, b = pairs[:, 3:]
        with np.errstate(divide="ignore", invalid="ignore"):
            cross = 2 * (rest_x[a] * rest_y[b] - rest_y[a] * rest_x[b])
            try_x = np.concatenate([rest_x / 2, (norms[a] * rest_y[b] - norms[b] * rest_y[a]) / cross])
            try_y = np.concatenate([rest_y / 2, (norms[b] * rest_x[a] - norms[a] * rest_x[b]) / cross])
            excess = (norms[:, None] - 2 * (rest_x[:, None] * try_x + rest_y[:, None] * try_y)).max(axis=0)
            needed = try_x**2 + try_y**2 + np.maximum(excess, 0)
        needed[np.isnan(needed)] = np.inf
        best = needed.argmin(axis=0)
        radii[active] = np.maximum(np.sqrt(needed[best, each]), radii[active] * (1 + 1e-9))
        centre_x, centre_y = try_x[best, each] + far_x, try_y[best, each] + far_y
        rest_x = np.vstack([rest_x[pairs[:, best], each] + far_x, far_x])
        rest_y = np.vstack([rest_y[pairs[:, best], each] + far_y, far_y])
