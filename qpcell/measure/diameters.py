"""Diameters of many small outlines. GEOS has these one geometry at a time; on cells, arrays are five times as fast."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.geometry import offsets_of

Floats = NDArray[np.float64]

_VERTICES_IN_CACHE = 1 << 15


class Diameters:
    """Measures convex hulls, none of them empty."""

    def __init__(self, hulls: NDArray[np.object_]) -> None:
        self._count = len(hulls)
        self._groups = list(_padded_groups(hulls))

    def narrowest(self) -> Floats:
        """The least distance between two parallel lines that enclose the hull."""
        widths = np.empty(self._count)
        for rows, x, y in self._groups:
            dx, dy = np.roll(x, -1, axis=0) - x, np.roll(y, -1, axis=0) - y
            length = np.sqrt(dx * dx + dy * dy)
            with np.errstate(invalid="ignore"):  # padding makes edges of no length
                inward_x, inward_y = (dy / length).astype(np.float32), (-dx / length).astype(np.float32)
            far = np.full_like(inward_x, -np.inf)
            for vertex_x, vertex_y in zip(x.astype(np.float32), y.astype(np.float32), strict=True):
                np.maximum(far, inward_x * vertex_x + inward_y * vertex_y, out=far)
            widths[rows] = np.fmin.reduce(far - inward_x * x - inward_y * y, axis=0)
        return np.nan_to_num(widths)

    def enclosing_circle(self) -> Floats:
        """The diameter of the smallest circle that encloses the hull."""
        diameters = np.empty(self._count)
        for rows, x, y in self._groups:
            diameters[rows] = 2 * _enclosing_radii(x, y)
        return diameters

    def longest_chord(self) -> Floats:
        chords = np.empty(self._count)
        for rows, x, y in self._groups:
            squared = [((x - x[k]) ** 2 + (y - y[k]) ** 2).max(axis=0) for k in range(len(x))]
            chords[rows] = np.sqrt(np.max(squared, axis=0))
        return chords


def _padded_groups(hulls: NDArray[np.object_]) -> Iterator[tuple[NDArray[np.int64], Floats, Floats]]:
    """Yield hulls of similar size as arrays of (vertex, hull), relative to their first vertex, the last repeated."""
    counts = shapely.get_num_coordinates(hulls)
    starts = offsets_of(counts)[:-1]
    x, y = shapely.get_coordinates(hulls).T.copy()
    sizes = 2 ** np.ceil(np.log2(np.maximum(counts, 64))).astype(int)
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        step = max(1, 2 * _VERTICES_IN_CACHE // size)
        for rows in np.split(members, range(step, len(members), step)):
            at = starts[rows] + np.minimum(np.arange(counts[rows].max())[:, None], counts[rows] - 1)
            yield rows, x[at] - x[at[0]], y[at] - y[at[0]]


def _enclosing_radii(x: Floats, y: Floats) -> Floats:
    """Elzinga and Hearn's method: grow a circle that rests on two or three vertices until it holds the farthest."""
    radii = np.zeros(x.shape[1])
    active = np.arange(x.shape[1])
    start = (x * x + y * y).argmax(axis=0)
    centre_x, centre_y = x[start, active], y[start, active]
    rest_x, rest_y = np.tile(centre_x, (3, 1)), np.tile(centre_y, (3, 1))
    choices = np.array([[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
    while True:
        squared = (x - centre_x) ** 2 + (y - centre_y) ** 2
        outside = np.flatnonzero(squared.max(axis=0) > radii[active] ** 2 * (1 + 1e-7))
        if not len(outside):
            return radii
        active, each = active[outside], np.arange(len(outside))
        x, y, squared, rest_x, rest_y = (array.take(outside, axis=1) for array in (x, y, squared, rest_x, rest_y))
        far = squared.argmax(axis=0)
        far_x, far_y = x[far, each], y[far, each]
        rest_x, rest_y = rest_x - far_x, rest_y - far_y

        # The new circle passes through the far vertex, now the origin, and one or two of the old ones.
        norms = rest_x**2 + rest_y**2
        a, b = choices[:, 3:]
        with np.errstate(divide="ignore", invalid="ignore"):
            cross = 2 * (rest_x[a] * rest_y[b] - rest_y[a] * rest_x[b])
            try_x = np.concatenate([rest_x / 2, (norms[a] * rest_y[b] - norms[b] * rest_y[a]) / cross])
            try_y = np.concatenate([rest_y / 2, (norms[b] * rest_x[a] - norms[a] * rest_x[b]) / cross])
            excess = (norms[:, None] - 2 * (rest_x[:, None] * try_x + rest_y[:, None] * try_y)).max(axis=0)
            needed = try_x**2 + try_y**2 + np.maximum(excess, 0)
        needed[np.isnan(needed)] = np.inf
        best = needed.argmin(axis=0)
        # Growing by a hair at least ends the loop even where rounding stalls it.
        radii[active] = np.maximum(np.sqrt(needed[best, each]), radii[active] * (1 + 1e-9))
        centre_x, centre_y = try_x[best, each] + far_x, try_y[best, each] + far_y
        rest_x = np.vstack([rest_x[choices[:, best], each] + far_x, far_x])
        rest_y = np.vstack([rest_y[choices[:, best], each] + far_y, far_y])
