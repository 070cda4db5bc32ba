"""Growing nuclei into cells."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries, Offsets, offsets_of, ranges
from qpcell.objects.raster import paint_labels
from qpcell.objects.validity import star_shaped

# The outermost pixel centres of a nucleus lie this far inside its outline, on average.
_RASTER_INSET_PX = 0.3
_WIDEST_STEP_RAD = 2 * np.pi / 16
_BISECTIONS = 5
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
    reach = 2 * distance_px  # along a long nucleus, a ray meets the outline at a slant
    x, y = nuclei.xy.T
    corner = np.floor([x.min() - reach - 2, y.min() - reach - 2])
    width, height = np.ceil([x.max() + reach + 2, y.max() + reach + 2] - corner).astype(int)
    territory = _territories(paint_labels(nuclei.moved(1.0, -corner), width, height), distance_px)

    fan = _Fan.of(nuclei[rows])
    label = np.repeat(rows + 1, np.diff(fan.offsets)).astype(np.int32)
    radius = np.sqrt(fan.dx**2 + fan.dy**2)
    unit_x, unit_y = fan.dx / radius, fan.dy / radius
    growth = np.full(len(radius), reach / 2)
    start_x, start_y = fan.x - corner[0], fan.y - corner[1]
    for step in reach / 2 ** np.arange(2, _BISECTIONS + 2):
        at = (start_y + growth * unit_y).astype(np.int32) * width + (start_x + growth * unit_x).astype(np.int32)
        growth += (territory.take(at) == label) * (2 * step) - step

    # Smoothing 1 / radius takes out the raster's steps, and leaves both circles and straight borders in place.
    nearness = 1 / (radius + growth)
    growth = 4 / (fan.preceding(nearness) + 2 * nearness + fan.following(nearness)) - radius
    growth[growth < _LEAST_GROWTH_PX] = 0
    return fan.closed(fan.x + growth * unit_x, fan.y + growth * unit_y)


def _territories(labels: NDArray[np.int32], distance_px: float) -> NDArray[np.int32]:
    """Give each pixel the label of the nearest nucleus within reach, else 0."""
    outside = labels == 0
    distance, nearest = cv2.distanceTransformWithLabels(
        outside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest *= distance <= distance_px + _RASTER_INSET_PX
    return np.concatenate([np.zeros(1, np.int32), labels[~outside]]).take(nearest, mode="clip")


@dataclass(frozen=True, eq=False)
class _Fan:
    """Open rings whose every vertex can be seen from the ring's middle; `dx` and `dy` are relative to that."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    dx: NDArray[np.float64]
    dy: NDArray[np.float64]
    offsets: Offsets

    @classmethod
    def of(cls, polygons: Geometries) -> "_Fan":
        if (awkward := ~star_shaped(polygons)).any():
            hulls = Geometries.from_shapely(shapely.convex_hull(polygons[awkward].to_shapely()))
            order = np.argsort(np.argsort(awkward, kind="stable"))
            polygons = Geometries.concat([polygons[~awkward], hulls])[order]
        counts = np.diff(polygons.ring_offsets) - 1
        at, offsets = ranges(polygons.ring_offsets[:-1], counts), offsets_of(counts)
        x, y = polygons.xy[:, 0].take(at), polygons.xy[:, 1].take(at)
        dx, dy = (axis - np.repeat(np.add.reduceat(axis, offsets[:-1]) / counts, counts) for axis in (x, y))
        return cls(x, y, dx, dy, offsets)._filled_in()

    def _filled_in(self) -> "_Fan":
        """Add vertices along edges that span so wide an angle that a cell's outline would cut corners there."""
        next_dx, next_dy = self.following(self.dx), self.following(self.dy)
        cross, dot = np.abs(self.dx * next_dy - self.dy * next_dx), self.dx * next_dx + self.dy * next_dy
        wide = np.flatnonzero(cross > dot * np.tan(_WIDEST_STEP_RAD))
        added = np.ceil(np.arctan2(cross[wide], dot[wide]) / _WIDEST_STEP_RAD).astype(np.int64)
        edge = np.repeat(wide, added)
        along = ranges(np.ones_like(added), added) / np.repeat(added + 1, added)
        shift_x, shift_y = along * (next_dx[edge] - self.dx[edge]), along * (next_dy[edge] - self.dy[edge])
        x, y, dx, dy = (
            np.insert(values, edge + 1, values[edge] + shift)
            for values, shift in [(self.x, shift_x), (self.y, shift_y), (self.dx, shift_x), (self.dy, shift_y)]
        )
        return _Fan(x, y, dx, dy, self.offsets + np.searchsorted(edge, self.offsets))

    def following(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        shifted = np.roll(values, -1)
        shifted[self.offsets[1:] - 1] = values[self.offsets[:-1]]
        return shifted

    def preceding(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        shifted = np.roll(values, 1)
        shifted[self.offsets[:-1]] = values[self.offsets[1:] - 1]
        return shifted

    def closed(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> Geometries:
        """Make polygons with the vertices moved to `x` and `y`."""
        xy = np.column_stack([np.insert(axis, self.offsets[1:], axis[self.offsets[:-1]]) for axis in (x, y)])
        return Geometries.from_rings(xy, self.offsets + np.arange(len(self.offsets)))
