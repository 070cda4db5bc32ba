"""Shape measurements, as QuPath defines them."""

from functools import cached_property

import numpy as np
import shapely

from qpcell.measure.hulls import Floats, Hulls
from qpcell.objects.geometry import Fans, Geometries
from qpcell.objects.ragged import owners_of

_FLAT = 1e-9


class Shapes:
    """Polygons, none of them empty. Each measurement is computed when asked for, in the unit of `pixel_size_xy`."""

    def __init__(self, polygons: Geometries, pixel_size_xy: tuple[float, float]) -> None:
        self._polygons = polygons.moved(pixel_size_xy, 0.0)

    @cached_property
    def area(self) -> Floats:
        return np.bincount(self._polygons.ring_owners, self._rings[0], len(self._polygons))  # type: ignore[return-value]

    @property
    def length(self) -> Floats:
        return np.bincount(self._polygons.ring_owners, self._rings[1], len(self._polygons))  # type: ignore[return-value]

    @property
    def circularity(self) -> Floats:
        """4 pi area / length², of the outer ring. NaN for an object of several parts."""
        parts = self._polygons.object_offsets
        area, length = (each[self._polygons.part_offsets[parts[:-1]]] for each in self._rings)
        return np.where(np.diff(parts) == 1, np.minimum(_ratio(4 * np.pi * area, length**2), 1), np.nan)

    @property
    def solidity(self) -> Floats:
        """NaN for an outline that is only a line, whose hull has no area but that of rounding."""
        hulls = self._hulls.area
        return _ratio(self.area, hulls * (hulls > _FLAT * self.length**2))

    @property
    def max_diameter(self) -> Floats:
        return self._hulls.enclosing_circle()

    @property
    def min_diameter(self) -> Floats:
        return self._hulls.narrowest()

    @property
    def max_caliper(self) -> Floats:
        return self._hulls.longest_chord()

    @property
    def eccentricity(self) -> Floats:
        """Of the ellipse that has the polygon's second moments."""
        polygons = Geometries.from_shapely(shapely.orient_polygons(self._polygons.to_shapely()))
        owner = owners_of(polygons.vertex_offsets)
        x, y = (polygons.xy - polygons.centroids()[owner]).T
        next_x, next_y = np.roll(x, -1), np.roll(y, -1)
        weight = x * next_y - next_x * y
        weight[polygons.ring_offsets[1:] - 1] = 0
        xx = np.bincount(owner, weight * (x * x + x * next_x + next_x * next_x))
        yy = np.bincount(owner, weight * (y * y + y * next_y + next_y * next_y))
        xy = np.bincount(owner, weight * (x * y + (x * next_y + next_x * y) / 2 + next_x * next_y))
        spread = np.hypot(xx - yy, 2 * xy)
        return np.sqrt(_ratio(2 * spread, xx + yy + spread))

    def share_of(self, other: "Shapes") -> Floats:
        """The ratio of areas, at most 1."""
        return np.minimum(_ratio(self.area, other.area), 1)

    @cached_property
    def _rings(self) -> tuple[Floats, Floats]:
        """The area and length of each ring. A hole's area is negative."""
        fans = Fans(self._polygons)
        return fans.areas, fans.lengths()

    @cached_property
    def _hulls(self) -> Hulls:
        return Hulls.of(self._polygons)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)
