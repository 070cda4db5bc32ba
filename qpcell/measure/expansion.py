"""Growing nuclei into cells."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.measure.nearest import NearestMark
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import owners_of, ranges
from qpcell.objects.raster import paint_labels
from qpcell.objects.validity import star_shaped

Floats = NDArray[np.floating]

_WIDEST_STEP_RAD = 2 * np.pi / 24
_LONGEST_STEP_PX = 2.5
# The map of outlines has this many blocks to this many pixels. A coarser one is faster, and less like QuPath.
_BLOCKS, _PIXELS = 2, 3
_ROUNDS = 3
# Along a long nucleus, a ray meets the outline at a slant, and may be this many times the distance.
_REACH = 2
_STEPS = np.arange(1, 17, dtype=np.float32)[:, None]
# Less growth than this could turn inwards when coordinates are rounded.
_LEAST_GROWTH_PX = 0.05


def expand_nuclei(nuclei: Geometries, distance_px: float, wanted: NDArray[np.bool_] | None = None) -> Geometries:
    """Return, for each nucleus, the area that is within `distance_px` of it and nearer to it than to any other.

    Each vertex moves straight away from its nucleus's middle until it leaves that area, so a cell is a simple
    polygon that holds its nucleus. Nuclei that are not `wanted` get no cell, but still stop their neighbours.
    Memory follows the extent of the nuclei: pass one tile's worth.
    """
    rows = np.arange(len(nuclei)) if wanted is None else np.flatnonzero(wanted)
    if not len(rows):
        return nuclei[rows]
    reach = _REACH * distance_px
    bounds = nuclei.bounds()
    near = (bounds[:, 2:] > bounds[rows, :2].min(axis=0) - reach) & (
        bounds[:, :2] < bounds[rows, 2:].max(axis=0) + reach
    )
    nuclei, rows = nuclei[near.all(axis=1)], np.cumsum(near.all(axis=1))[rows] - 1
    outlines = _OutlineMap(nuclei, distance_px, reach + 2)
    rings, away_x, away_y = _rays(nuclei[rows])
    owner = np.repeat(rows.astype(outlines.owner.dtype), np.diff(rings.ring_offsets))
    rays = _Rays(*outlines.on_map(rings), away_x, away_y, owner)
    growth = _growth(outlines, rays, distance_px)

    # Looking from inside a close neighbour, a ray may find only its far side. It stops halfway to where it went in.
    rows = np.flatnonzero(outlines.trespasses(rays, growth))
    step_px = growth[rows] / len(_STEPS)
    growth[rows] = (outlines.trespasses(rays.take(rows), _STEPS * step_px).argmax(axis=0) + 0.5) * step_px / 2
    growth *= ~outlines.trespasses(rays, 0.5) & (growth >= _LEAST_GROWTH_PX)
    return rings.with_xy(rings.xy + np.column_stack([growth * away_x, growth * away_y]))


class _Rays(NamedTuple):
    """Each starts at a vertex, on the map of outlines, and has a direction of unit length."""

    x: Floats
    y: Floats
    away_x: Floats
    away_y: Floats
    owner: NDArray[np.integer]

    def take(self, rows: NDArray[np.intp]) -> "_Rays":
        return _Rays(self.x[rows], self.y[rows], self.away_x[rows], self.away_y[rows], self.owner[rows])

    def ends(self, length_px: Floats | float) -> tuple[Floats, Floats]:
        return self.x + _exact(self.away_x * length_px), self.y + _exact(self.away_y * length_px)


def _growth(outlines: "_OutlineMap", rays: _Rays, distance_px: float) -> Floats:
    """A ray ends where it is too far from a, the nearest point of its own outline, or nearer to b, that of another's.

    Each round looks up what is really nearest to that end, which corrects a or b. Both are relative to the start.
    """
    ax, ay, by = np.zeros((3, len(rays.x)), np.float32)
    bx = np.full(len(rays.x), 4096, np.float32)
    growth = np.full(len(rays.x), distance_px / 2, np.float32)
    for _ in range(_ROUNDS):
        end_x, end_y = growth * rays.away_x, growth * rays.away_y
        point = outlines.nearest(*rays.ends(growth))
        qx, qy = outlines.x.take(point) - rays.x, outlines.y.take(point) - rays.y
        own, squared = outlines.owner.take(point) == rays.owner, (qx - end_x) ** 2 + (qy - end_y) ** 2
        for px, py, eligible in [(ax, ay, own), (bx, by, ~own)]:
            nearer = eligible & (squared < (px - end_x) ** 2 + (py - end_y) ** 2)
            px += nearer * (qx - px)
            py += nearer * (qy - py)
        growth = _ray_length(rays.away_x, rays.away_y, ax, ay, bx, by, distance_px).clip(0, _REACH * distance_px)
    return growth


def _ray_length(ux: Floats, uy: Floats, ax: Floats, ay: Floats, bx: Floats, by: Floats, distance_px: float) -> Floats:
    """How far a ray from the origin stays within the distance of a, and nearer to a than to b."""
    along_a, squared_a = ax * ux + ay * uy, ax * ax + ay * ay
    free = along_a + np.sqrt(np.maximum(along_a * along_a - squared_a + distance_px**2, 0))
    closing = np.maximum(2 * (bx * ux + by * uy - along_a), 1e-6)
    return np.minimum(free, (bx * bx + by * by - squared_a) / closing)


class _OutlineMap:
    """For each small block near an outline, the nearest point of one. Blocks only find it; its position is exact."""

    def __init__(self, nuclei: Geometries, distance_px: float, margin_px: float) -> None:
        x, y = nuclei.xy.T
        self._corner = (np.array([x.min(), y.min()]) - margin_px) // _PIXELS * _PIXELS
        size = ((np.array([x.max(), y.max()]) + margin_px - self._corner) // _PIXELS + 1).astype(int)
        self._across, down = (size * _BLOCKS).tolist()
        small = np.min_scalar_type(len(nuclei))  # looking things up waits on memory
        width, height = (size * _PIXELS).tolist()
        self._labels = paint_labels(nuclei.moved(1.0, -self._corner), width, height, small)

        lengths = np.abs(np.diff(nuclei.points))
        long = np.flatnonzero(lengths >= _LONGEST_STEP_PX)
        points = _subdivided(nuclei, long, lengths[long] / _LONGEST_STEP_PX)
        self.x, self.y = self.on_map(points)
        self.owner = owners_of(points.vertex_offsets).astype(small)
        blocks = self._block(self.x, self.y)
        self._point = np.zeros(down * self._across, np.int32)
        self._point[blocks[::-1]] = np.arange(len(blocks), dtype=np.int32)[::-1]  # the first point in each block
        self._nearest = NearestMark(blocks, self._across, down, math.ceil(distance_px * _BLOCKS / _PIXELS))

    def on_map(self, polygons: Geometries) -> tuple[Floats, Floats]:
        return _exact(polygons.xy[:, 0] - self._corner[0]), _exact(polygons.xy[:, 1] - self._corner[1])

    def nearest(self, x: Floats, y: Floats) -> NDArray[np.intp]:
        """Return indices into `x`, `y` and `owner`."""
        return self._point.take(self._nearest(self._block(x, y))).astype(np.intp)

    def trespasses(self, rays: _Rays, length_px: Floats | float) -> NDArray[np.bool_]:
        """Which rays of these lengths end in another's nucleus?"""
        x, y = rays.ends(length_px)
        label = self._labels.take(y.astype(np.int32) * self._labels.shape[1] + x.astype(np.int32))
        return (label > 0) & (label != rays.owner + 1)

    def _block(self, x: Floats, y: Floats) -> NDArray[np.int32]:
        column, row = ((axis * _BLOCKS).astype(np.int32) // _PIXELS for axis in (x, y))
        return row * self._across + column


def _exact(values: Floats) -> Floats:
    """Round to steps that float32 adds exactly, so that no result depends on where the map begins."""
    return np.rint(values * 256).astype(np.float32, copy=False) / 256


def _rays(polygons: Geometries) -> tuple[Geometries, Floats, Floats]:
    """Return a ring for each polygon whose middle sees all its vertices, and the direction from there to each."""
    if (awkward := np.flatnonzero(~star_shaped(polygons))).size:
        hulls = shapely.convex_hull(polygons[awkward].to_shapely())
        polygons = polygons.with_rows(awkward, Geometries.from_shapely(hulls))
    starts, counts = polygons.ring_offsets[:-1], np.diff(polygons.ring_offsets)
    middles = (np.add.reduceat(polygons.points, starts) - polygons.points[starts]) / (counts - 1)

    def directions(rings: Geometries) -> tuple[Floats, Floats]:
        spokes = rings.points - np.repeat(middles, np.diff(rings.ring_offsets))
        x, y = spokes.real.astype(np.float32), spokes.imag.astype(np.float32)
        radius = np.sqrt(x * x + y * y)
        return x / radius, y / radius

    x, y = directions(polygons)
    # Across a wide angle, a cell's outline would cut its corners.
    cosines = x[:-1] * x[1:] + y[:-1] * y[1:]
    wide = np.flatnonzero(cosines < math.cos(_WIDEST_STEP_RAD))
    rings = _subdivided(polygons, wide, np.arccos(cosines[wide].clip(-1)) / _WIDEST_STEP_RAD)
    return rings, *directions(rings)


def _subdivided(polygons: Geometries, edges: NDArray[np.intp], added: Floats) -> Geometries:
    """Add that many vertices, rounded down and evenly spaced, to the edges that start at these vertices."""
    counts = added.astype(np.int64) * ~np.isin(edges, polygons.ring_offsets - 1)  # no edge leads to the next ring
    edge = np.repeat(edges, counts)
    along = ranges(np.ones_like(counts), counts) / np.repeat(counts + 1, counts)
    points = polygons.points
    points = np.insert(points, edge + 1, points[edge] + along * (points[edge + 1] - points[edge]))
    offsets = polygons.ring_offsets + np.searchsorted(edge, polygons.ring_offsets)
    return replace(polygons.with_xy(points.view(np.float64).reshape(-1, 2)), ring_offsets=offsets)
