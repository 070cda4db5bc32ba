"""Many geometries as a few flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely import GeometryType

from qpcell.objects.ragged import Offsets, offsets_of, owners_of, ranges

GEOMETRY_NAMES = {
    GeometryType.POINT: "Point",
    GeometryType.LINESTRING: "LineString",
    GeometryType.POLYGON: "Polygon",
    GeometryType.MULTIPOINT: "MultiPoint",
    GeometryType.MULTILINESTRING: "MultiLineString",
    GeometryType.MULTIPOLYGON: "MultiPolygon",
}


@dataclass(frozen=True, eq=False)
class Geometries:
    """A column of points, lines or polygons, nested as `shapely.to_ragged_array` nests multipolygons.

    An object has parts, a part has rings, a ring has vertices. A polygon's rings are closed, the outer one first.
    A line or a point is a part with one open ring. A missing geometry has the kind -1 and no parts.
    """

    kinds: NDArray[np.int8]
    """One `shapely.GeometryType` per object."""
    xy: NDArray[np.float64]
    ring_offsets: Offsets
    """Into `xy`."""
    part_offsets: Offsets
    """Into the rings."""
    object_offsets: Offsets
    """Into the parts."""
    checked: bool = False
    """Set by `validity.importable`, so that a writer need not check again. Moving a vertex clears it."""

    @classmethod
    def from_rings(cls, xy: NDArray[np.float64], ring_offsets: Offsets) -> Self:
        """Make one polygon of each closed ring."""
        each = np.arange(len(ring_offsets))
        return cls(np.full(len(each) - 1, GeometryType.POLYGON, np.int8), xy, ring_offsets, each, each)

    @classmethod
    def from_vertices(cls, vertices: NDArray[np.floating]) -> Self:
        """Make polygons from an array of (polygon, vertex, xy) whose rings are not yet closed."""
        closed = np.concatenate([vertices, vertices[:, :1]], axis=1, dtype=np.float64)
        return cls.from_rings(closed.reshape(-1, 2), np.arange(len(closed) + 1) * closed.shape[1])

    @classmethod
    def from_points(cls, xy: ArrayLike) -> Self:
        points = np.asarray(xy, np.float64).reshape(-1, 2)
        each = np.arange(len(points) + 1)
        return cls(np.full(len(points), GeometryType.POINT, np.int8), points, each, each, each)

    @classmethod
    def missing(cls, count: int) -> Self:
        none = np.zeros(1, np.int64)
        return cls(np.full(count, -1, np.int8), np.empty((0, 2)), none, none, np.zeros(count + 1, np.int64), True)

    @classmethod
    def from_shapely(cls, geometries: Sequence[shapely.Geometry | None] | NDArray[np.object_]) -> Self:
        """Convert anything but geometry collections; `None` is a missing geometry."""
        shapes = np.asarray(geometries, dtype=object)
        parts, part_owner = shapely.get_parts(shapes, return_index=True)
        filled = ~shapely.is_empty(parts)
        parts, part_owner = parts[filled], part_owner[filled]
        is_polygon = shapely.get_type_id(parts) == GeometryType.POLYGON
        ring_counts = np.where(is_polygon, shapely.get_num_interior_rings(parts) + 1, 1)
        rings = np.repeat(parts, ring_counts)
        rings[np.repeat(is_polygon & (ring_counts > 1), ring_counts)] = shapely.get_rings(parts[ring_counts > 1])
        return cls(
            shapely.get_type_id(shapes).astype(np.int8),
            shapely.get_coordinates(rings),
            offsets_of(shapely.get_num_coordinates(rings)),
            offsets_of(ring_counts),
            offsets_of(np.bincount(part_owner, minlength=len(shapes))),
        )

    @classmethod
    def concat(cls, columns: Sequence[Geometries]) -> Self:
        columns = columns or [cls.from_points([])]

        def joined(offsets: list[Offsets]) -> Offsets:
            return offsets_of(np.concatenate([np.diff(each) for each in offsets]))

        return cls(
            np.concatenate([column.kinds for column in columns]),
            np.concatenate([column.xy for column in columns]),
            joined([column.ring_offsets for column in columns]),
            joined([column.part_offsets for column in columns]),
            joined([column.object_offsets for column in columns]),
            all(column.checked for column in columns),
        )

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, rows: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        chosen = np.arange(len(self))[rows]
        kinds = self.kinds[chosen]
        nesting = []
        for offsets in (self.object_offsets, self.part_offsets, self.ring_offsets):
            counts = offsets[chosen + 1] - offsets[chosen]
            nesting.append(offsets_of(counts))
            chosen = ranges(offsets[chosen], counts)
        objects, parts, rings = nesting
        return type(self)(kinds, self.xy.take(chosen, axis=0), rings, parts, objects, self.checked)

    @property
    def vertex_offsets(self) -> Offsets:
        """Where each object's vertices start in `xy`."""
        return self.ring_offsets[self.part_offsets[self.object_offsets]]

    @property
    def points(self) -> NDArray[np.complex128]:
        """The vertices as x + iy, which numpy moves and subtracts faster than rows of two."""
        return np.ascontiguousarray(self.xy).view(np.complex128).ravel()

    def with_xy(self, xy: NDArray[np.float64]) -> Self:
        """Return the same objects with every vertex moved."""
        return replace(self, xy=xy, checked=False)

    def moved(self, scale: ArrayLike, shift: ArrayLike) -> Self:
        """Scale, then shift. Each is one number, or x and y."""
        xy = np.empty_like(self.xy)
        # Axis by axis, as numpy is several times slower along rows of two.
        for axis, (factor, offset) in enumerate(zip(np.broadcast_to(scale, 2), np.broadcast_to(shift, 2), strict=True)):
            np.add(self.xy[:, axis] * factor, offset, out=xy[:, axis])
        return self.with_xy(xy)

    def bounds(self) -> NDArray[np.float64]:
        """Return each object's left, top, right and bottom; NaN for an empty one."""
        bounds, filled = np.full((len(self), 4), np.nan), ~self.is_empty
        starts = self.vertex_offsets[:-1][filled]
        sides = [extreme.reduceat(axis, starts) for extreme in (np.minimum, np.maximum) for axis in self.xy.T]
        bounds[filled] = np.column_stack(sides)
        return bounds

    def with_rows(self, rows: NDArray[np.integer], others: Geometries) -> Self:
        """Return the column with `others` in place of these rows."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(others))
        return self.concat([self, others])[order]

    @property
    def is_empty(self) -> NDArray[np.bool_]:
        """True also where the geometry is missing."""
        return np.diff(self.object_offsets) == 0

    @property
    def is_area(self) -> NDArray[np.bool_]:
        return (self.kinds == GeometryType.POLYGON) | (self.kinds == GeometryType.MULTIPOLYGON)

    @property
    def is_point(self) -> NDArray[np.bool_]:
        """One point, or a group of them."""
        return (self.kinds == GeometryType.POINT) | (self.kinds == GeometryType.MULTIPOINT)

    @property
    def ring_owners(self) -> NDArray[np.int64]:
        """The object that each ring belongs to."""
        return owners_of(self.part_offsets[self.object_offsets])

    def closed(self) -> Self:
        """Repeat first vertices until each polygon's ring is closed and has four vertices, and each line has two."""
        starts, counts = self.ring_offsets[:-1], np.diff(self.ring_offsets)
        owners = self.ring_owners
        is_area = self.is_area[owners]
        is_line = np.isin(self.kinds, [GeometryType.LINESTRING, GeometryType.MULTILINESTRING])[owners]
        is_open = (self.xy[starts] != self.xy[starts + counts - 1]).any(axis=1)
        added = np.where(is_area, np.maximum(is_open, 4 - counts), is_line & (counts == 1))
        if not added.any():
            return self
        xy = np.insert(self.xy, np.repeat(starts + counts, added), self.xy[np.repeat(starts, added)], axis=0)
        return replace(self, xy=xy, ring_offsets=offsets_of(counts + added))

    def centroids(self) -> NDArray[np.float64]:
        """Return each object's centroid as QuPath and shapely define it; NaN for an empty one."""
        centroids = np.full((len(self), 2), np.nan)
        if not len(self.xy):
            return centroids
        fans, owners = Fans(self), self.ring_owners
        totals = np.bincount(owners, fans.areas, len(self))
        solid = self.is_area & (totals > 0)
        moments = fans.moments()
        for axis, parts in enumerate((moments.real, moments.imag)):
            centroids[solid, axis] = np.bincount(owners, parts, len(self))[solid] / totals[solid]
        rest = ~solid & ~self.is_empty
        if rest.any():
            centroids[rest] = shapely.bounds(shapely.centroid(self[rest].to_shapely()))[:, :2]
        return centroids

    def to_shapely(self) -> NDArray[np.object_]:
        shapes = np.full(len(self), None, dtype=object)
        for kind in np.unique(self.kinds[self.kinds >= 0]):
            rows = self.kinds == kind
            shapes[rows] = (self if rows.all() else self[rows])._of_one_kind(GeometryType(kind))
        return shapes

    def _of_one_kind(self, kind: GeometryType) -> NDArray[np.object_]:
        if kind == GeometryType.POINT:
            points = np.full(len(self), shapely.Point(), dtype=object)
            points[np.diff(self.object_offsets) > 0] = shapely.points(self.xy)
            return points
        object_rings = self.part_offsets[self.object_offsets]
        offsets = {
            GeometryType.MULTIPOINT: (self.vertex_offsets,),
            GeometryType.LINESTRING: (self.vertex_offsets,),
            GeometryType.MULTILINESTRING: (self.ring_offsets, object_rings),
            GeometryType.POLYGON: (self.ring_offsets, object_rings),
            GeometryType.MULTIPOLYGON: (self.ring_offsets, self.part_offsets, self.object_offsets),
        }[kind]
        return shapely.from_ragged_array(kind, self.xy, offsets)


class Fans:
    """Closed rings as fans of triangles about their first vertices, from which areas, lengths and centroids follow."""

    def __init__(self, polygons: Geometries) -> None:
        self._starts, points = polygons.ring_offsets[:-1], polygons.points
        self._origins = points[self._starts]
        # Each ring begins and ends at its own origin, so the step from one to the next adds nothing.
        self._spokes = points - np.repeat(self._origins, np.diff(polygons.ring_offsets))
        self._edges = np.diff(self._spokes, append=0)
        self._doubled = (self._spokes.conj() * self._edges).imag
        signed = np.add.reduceat(self._doubled, self._starts) / 2
        self._signs = -np.sign(signed)
        self._signs[polygons.part_offsets[:-1]] *= -1
        self.areas: NDArray[np.float64] = self._signs * signed
        """Negative for a hole, whichever way a ring turns."""

    def lengths(self) -> NDArray[np.float64]:
        return np.add.reduceat(np.abs(self._edges), self._starts)

    def moments(self) -> NDArray[np.complex128]:
        """Return each ring's centroid, as x + iy, times its area."""
        about_origins = np.add.reduceat((2 * self._spokes + self._edges) * self._doubled, self._starts) / 6
        return self._signs * about_origins + self.areas * self._origins
