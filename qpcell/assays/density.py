"""Sums on a grid over the slide: its heat map, and its hot spot."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.scope import Points, Scope, polygons_of
from qpcell.objects.classification import Classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import Extras, ObjectTable
from qpcell.pipeline.ids import cell_ids, run_key
from qpcell.pipeline.run import Run
from qpcell.report.overlay import Window

HOT_SPOT = Classification.named("Hot spot", (0, 0, 0))

Plane = NDArray[np.float64]

_BIN_UM = 8.0
_MOST_BINS = 1_000_000
# A window this many times as wide as the densest one that is full no longer shows a spot.
_MOST_SPREAD = 3


@dataclass(frozen=True)
class HotSpot:
    window: Window
    shape: shapely.Geometry
    """The window, cut to the regions. QuPath counts the same objects in it."""
    value: float
    weight: float

    def annotation(self, measurements: dict[str, float]) -> ObjectTable:
        return ObjectTable.of(
            Geometries.from_shapely([self.shape]),
            ids=cell_ids(run_key([HOT_SPOT.name, self.window[2:]]), np.array([self.window[:2]], float)),
            classes=[HOT_SPOT],
            class_codes=0,
            measurements=measurements,
            extras=[Extras(name=HOT_SPOT.name, is_locked=True)],
        )


class Grid:
    """`sums` is (column, row, bin across), over the points in the scope's total. Its size has a fixed limit."""

    def __init__(self, run: Run, scope: Scope, columns: int) -> None:
        self._scope, slide, survey = scope, run.slide, run.survey
        wanted_px = _BIN_UM * survey.slide_px_per_um
        self._step = math.ceil(
            max(0.9 * wanted_px, math.sqrt(slide.width * slide.height / _MOST_BINS)) / survey.tissue.downsample
        )
        self.bin_px = self._step * survey.tissue.downsample
        self.sums = np.zeros((columns, math.ceil(slide.height / self.bin_px), math.ceil(slide.width / self.bin_px)))

    def add(self, xy: Points, values: NDArray[Any]) -> None:
        """Take (point, column)."""
        counted = self._scope.in_total(xy)
        x, y = (xy[counted] // self.bin_px).astype(int).clip(0, np.array(self.sums.shape[:0:-1]) - 1).T
        for plane, column in zip(self.sums, values[counted].T, strict=True):
            np.add.at(plane, (y, x), column.astype(float))

    def tissue_mm2(self) -> Plane:
        """Return the area of tissue that each bin has within the total. The slide must have a pixel size."""
        mask, (height, width), step = self._scope.tissue_mask(), self.sums.shape[1:], self._step
        mask = np.pad(
            mask, [(0, max(0, size * step - had)) for size, had in zip((height, width), mask.shape, strict=True)]
        )
        counts = mask[: height * step, : width * step].reshape(height, step, width, step).sum(axis=(1, 3))
        return counts * (self.bin_px / step) ** 2 * math.prod(self._scope.slide.pixel_size_xy_um or [math.nan]) / 1e6

    def heat(self, values: Plane, weights: Plane, sigma_px: float) -> Plane:
        """Return the local ratio of values to weights; NaN away from any weight."""
        sigma = max(sigma_px / self.bin_px, 0.5)
        above, below = (cv2.GaussianBlur(each, (0, 0), sigma) for each in (values, weights))
        side = 2 * math.ceil(sigma / 2) + 1
        near = cv2.morphologyEx((weights > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((side + 2, side + 2), np.uint8))
        return np.divide(above, below, out=np.full(above.shape, np.nan), where=(near > 0) & (below > 0))

    def hot_spot(self, values: Plane, weights: Plane, least: float) -> HotSpot | None:
        """Find the highest ratio of values to weights, among the smallest squares that weigh at least `least`.

        With cells as the weights, that is a field of so many cells; with `tissue_mm2()`, of so much tissue.
        """
        value_sums, weight_sums = (cv2.integral(each) for each in (values, weights))
        if weight_sums[-1, -1] < least or not self._scope.pooled:
            return None
        centres, limits = np.array(np.nonzero(weights)), np.array(weights.shape)[:, None]

        def squares(sides: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
            """One that meets the slide's edge moves inwards."""
            start = np.minimum(centres - sides // 2, limits - sides).clip(0)
            return start, np.minimum(start + sides, limits)

        def within(sums: NDArray[Any], sides: NDArray[np.int64]) -> Plane:
            (top, left), (bottom, right) = squares(sides)
            return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]

        low, sides = np.zeros_like(centres[0]), np.full_like(centres[0], limits.max())
        while (sides - low > 1).any():
            middle = (low + sides + 1) // 2
            full = within(weight_sums, middle) >= least
            low, sides = np.where(full, low, middle), np.where(full, middle, sides)
        value, weight = within(value_sums, sides), within(weight_sums, sides)
        best = np.where(sides <= _MOST_SPREAD * sides.min(), value / weight, -np.inf).argmax()
        slide = self._scope.slide
        (top, left), (bottom, right) = ((corner[:, best] * self.bin_px).tolist() for corner in squares(sides))
        right, bottom = min(right, slide.width), min(bottom, slide.height)
        parts = polygons_of(shapely.box(left, top, right, bottom) & self._scope.outline)
        shape = parts[0] if len(parts) == 1 else shapely.MultiPolygon(list(parts))
        return HotSpot((left, top, right - left, bottom - top), shape, float(value[best]), float(weight[best]))
