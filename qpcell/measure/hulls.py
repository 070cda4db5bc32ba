"""Convex hulls of many small outlines, and their diameters. GEOS takes one at a time, which is far slower on cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import Offsets, offsets_of, ranges
from qpcell.objects.validity import star_shaped

Floats = NDArray[np.float64]
Points = NDArray[np.complex128]

# A dent is pared one vertex at a time, so GEOS is faster on longer outlines.
_MOST_VERTICES = 100
_LEAST_TURN = 1e-9


@dataclass(frozen=True, eq=False)
class Hulls:
    """Open rings of x + iy that turn left, each relative to a point of its own. None is empty."""

    points: Points
    offsets: Offsets

    @classmethod
    def of(cls, polygons: Geometries) -> Self:
        plain = star_shaped(polygons) & (np.diff(polygons.vertex_offsets) <= _MOST_VERTICES)
        if (others := np.flatnonzero(~plain)).size:
            convex = Geometries.from_shapely(shapely.convex_hull(polygons[others].to_shapely()))
            polygons = polygons.with_rows(others, convex)
        starts, counts = polygons.ring_offsets[:-1], np.diff(polygons.ring_offsets)
        corners = counts - polygons.is_area
        points = polygons.points.take(ranges(starts, corners)) - np.repeat(polygons.points[starts], corners)
        hulls = cls(points, offsets_of(corners))
        # A mirror image has the same diameters.
        np.conjugate(points, out=points, where=np.repeat(hulls._signed_area < 0, corners))
        return cls(points, hulls.offsets)._pared()

    @property
    def area(self) -> Floats:
        return np.abs(self._signed_area)

    def narrowest(self) -> Floats:
        """The least distance between two parallel lines that enclose the hull."""
        widths = (self._edges.conj() * self._across).imag / np.abs(self._edges).clip(1e-300)
        return np.minimum.reduceat(widths, self.offsets[:-1]).clip(0)

    def longest_chord(self) -> Floats:
        return np.abs(np.subtract(*self._longest_chord))

    def enclosing_circle(self) -> Floats:
        """The diameter of the smallest circle that encloses the hull.

        Elzinga and Hearn's method: grow a circle that rests on two or three vertices until it holds the farthest.
        """
        first, second = self._longest_chord
        rests, centres = np.stack([first, second, second]), (first + second) / 2
        radii, active, hulls = np.abs(first - centres), np.arange(len(first)), self
        while True:
            counts = np.diff(hulls.offsets)
            distances = np.abs(hulls.points - np.repeat(centres, counts))
            farthest = hulls._greatest(distances)
            outside = np.flatnonzero(distances[farthest] > radii[active] * (1 + 1e-7))
            if not len(outside):
                return 2 * radii
            active = active[outside]
            rests, centres, grown = _circles_through(hulls.points[farthest[outside]], rests[:, outside])
            # Growing by a hair at least ends the loop even where rounding stalls it.
            radii[active] = np.maximum(grown, radii[active] * (1 + 1e-9))
            vertices = ranges(hulls.offsets[outside], counts[outside])
            hulls = type(self)(hulls.points.take(vertices), offsets_of(counts[outside]))

    @cached_property
    def _edges(self) -> Points:
        """From each vertex to the next."""
        edges, last = np.empty_like(self.points), self.offsets[1:] - 1
        np.subtract(self.points[1:], self.points[:-1], out=edges[:-1])
        edges[last] = self.points[self.offsets[:-1]] - self.points[last]
        return edges

    @property
    def _signed_area(self) -> Floats:
        return np.add.reduceat((self.points.conj() * self._edges).imag, self.offsets[:-1]) / 2

    def _pared(self) -> Self:
        """From a star-shaped ring, all the vertices that do not turn left can go at once. Then others may have to."""
        rings, vertices, kept = self, np.arange(len(self.points)), np.ones(len(self.points), bool)
        while not (is_corner := rings._corners()).all():
            dents = np.flatnonzero(~is_corner)
            kept[vertices[dents]] = False
            counts, lost = np.diff(rings.offsets), np.diff(np.searchsorted(dents, rings.offsets))
            vertices = vertices.take(np.flatnonzero(is_corner & np.repeat(lost > 0, counts)))
            rings = type(self)(self.points.take(vertices), offsets_of((counts - lost)[lost > 0]))
        vertices = np.flatnonzero(kept)
        return type(self)(self.points.take(vertices), np.searchsorted(vertices, self.offsets))

    def _corners(self) -> NDArray[np.bool_]:
        """Which vertices turn left or turn back?"""
        turns, first = np.empty_like(self.points), self.offsets[:-1]
        np.conjugate(self._edges[:-1], out=turns[1:])
        turns[first] = self._edges[self.offsets[1:] - 1].conj()
        turns *= self._edges
        return turns.imag >= _LEAST_TURN * turns.real

    @cached_property
    def _across(self) -> Points:
        """From each edge's start to the vertex that is farthest from its line, where the ring has turned half round."""
        counts = np.diff(self.offsets)
        turned = self._edges * np.repeat(self._edges[self.offsets[:-1]].conj(), counts)
        x, y = turned.real, turned.imag
        # Like the angle from the ring's first edge, but cheaper: 0 to 2 quarter turns either way.
        quarters = np.copysign(1 - x / (np.abs(x) + np.abs(y)).clip(1e-300), y)
        quarters[self.offsets[:-1]] = 0
        back = quarters < 0
        quarters += np.repeat(np.arange(len(counts)) * 8.0, counts)
        # Unlike a search, interpolation makes use of the order of what it is asked.
        index = np.interp(quarters + 2, quarters + 4 * back, np.arange(len(x), dtype=float), right=len(x))
        opposite = np.ceil(index).astype(np.intp)
        opposite -= (opposite == np.repeat(self.offsets[1:], counts)) * np.repeat(counts, counts)
        return self.points.take(opposite) - self.points

    @cached_property
    def _longest_chord(self) -> tuple[Points, Points]:
        from_start, from_end = np.abs(self._across), np.abs(self._across - self._edges)
        edge = self._greatest(np.maximum(from_start, from_end))
        start = self.points[edge]
        return start + self._edges[edge] * (from_end[edge] > from_start[edge]), start + self._across[edge]

    def _greatest(self, values: Floats) -> NDArray[np.intp]:
        """Return the first vertex of each ring that has the ring's greatest value."""
        starts = self.offsets[:-1]
        ties = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, starts), np.diff(self.offsets)))
        return ties[np.searchsorted(ties, starts)]


def _circles_through(point: Points, others: Points) -> tuple[Points, Points, Floats]:
    """Return the smallest circles through a point that hold three others: what they rest on, centres and radii."""
    first, second = np.array([[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
    spokes = others - point
    norms = spokes.real**2 + spokes.imag**2
    a, b = first[3:], second[3:]
    with np.errstate(divide="ignore", invalid="ignore"):
        through_three = (norms[b] * spokes[a] - norms[a] * spokes[b]) * (0.5j / (spokes[a].conj() * spokes[b]).imag)
        centres = np.concatenate([spokes / 2, through_three])
        excess = (norms[:, None] - 2 * (spokes.conj()[:, None] * centres).real).max(axis=0)
        needed = centres.real**2 + centres.imag**2 + np.maximum(excess, 0)
    needed[np.isnan(needed)] = np.inf
    best, each = needed.argmin(axis=0), np.arange(len(point))
    rests = np.stack([others[first[best], each], others[second[best], each], point])
    return rests, centres[best, each] + point, np.sqrt(needed[best, each])
