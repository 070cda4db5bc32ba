"""Shape measurements, as QuPath defines them."""

from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.measure.diameters import Diameters, Floats
from qpcell.objects.geometry import Geometries, owners_of


class Shapes:
    """Polygons, none of them empty. Each measurement is computed when asked for, in the unit of `pixel_size_xy`."""

    def __init__(self, polygons: Geometries, pixel_size_xy: tuple[float, float]) -> None:
        self._polygons = polygons.moved(pixel_size_xy, 0.0)
        self._shapes = self._polygons.to_shapely()

    @cached_property
    def area(self) -> Floats:
        return shapely.area(self._shapes)

    @cached_property
    def length(self) -> Floats:
        return shapely.length(self._shapes)

    @property
    def circularity(self) -> Floats:
        """4 pi area / length², of the outer ring. NaN for an object of several parts."""
        area, length = self.area, self.length
        if len(self._polygons.ring_offsets) - 1 > len(self._polygons):
            single = shapely.get_num_geometries(self._shapes) == 1
            outer = shapely.polygons(shapely.get_exterior_ring(shapely.get_geometry(self._shapes, 0)))
            area, length = np.where(single, shapely.area(outer), np.nan), shapely.length(outer)
        return np.minimum(_ratio(4 * np.pi * area, length**2), 1)

    @property
    def solidity(self) -> Floats:
        return _ratio(self.area, shapely.area(self._hulls))

    @property
    def max_diameter(self) -> Floats:
        return self._diameters.enclosing_circle()

    @property
    def min_diameter(self) -> Floats:
        return self._diameters.narrowest()

    @property
    def max_caliper(self) -> Floats:
        return self._diameters.longest_chord()

    @property
    def eccentricity(self) -> Floats:
        """Of the ellipse that has the polygon's second moments."""
        polygons = Geometries.from_shapely(shapely.orient_polygons(self._shapes))
        owner = owners_of(polygons.vertex_offsets)
        x, y = (polygons.xy - shapely.get_coordinates(shapely.centroid(self._shapes))[owner]).T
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
    def _hulls(self) -> NDArray[np.object_]:
        return shapely.convex_hull(self._shapes)

    @cached_property
    def _diameters(self) -> Diameters:
        return Diameters(self._hulls)


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)
