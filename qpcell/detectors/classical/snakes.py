"""Morphological active contours (Márquez-Neila, Baumela and Álvarez, 2014).

scikit-image's versions estimate their means anew in each image, and alternate their curvature operator through state
that all threads share. Tiles need neither, so the same steps are taken here with OpenCV's morphology.
"""

from functools import reduce
from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import Mask, Plane, blurred, gradient, otsu_thresholds, square
from qpcell.detectors.classical.model import Classical, Level, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

Iterations = Annotated[int, Meta(ge=1, le=100, description="A contour moves by up to a pixel in each.")]

_DIAGONAL = np.eye(3, dtype=np.uint8)
_LINES = [_DIAGONAL, _DIAGONAL[::-1].copy(), np.ones((3, 1), np.uint8), np.ones((1, 3), np.uint8)]
_CHECKER_PX = 4


class ChanVese(Classical, frozen=True):
    """Morphological active contours without edges, grown from a checkerboard."""

    name = "chan-vese"

    iterations: Iterations = 10

    def context_um(self) -> float:
        return self.iterations * self.pixel_size_um

    def segmenter(self, signal: Signal) -> Segmenter:
        # Otsu's two classes are those whose means minimise the fitting energy, and it lies halfway between them.
        (halfway,) = otsu_thresholds(signal.sampled(lambda field: field.contrast), classes=2)

        def segment(field: Field) -> Labels:
            rows, columns = (np.arange(side) // _CHECKER_PX % 2 == 0 for side in field.contrast.shape)
            inside = chan_vese(rows[:, None] ^ columns, field.contrast > halfway, self.iterations)
            return split_clumps(inside, field)

        return segment


class Geodesic(Classical, frozen=True):
    """Morphological geodesic active contours, which shrink from around the stain until they meet an edge."""

    name = "geodesic"

    iterations: Iterations = 6
    level: Level = 0.45
    edge_per_um: Annotated[
        float, Meta(gt=0, le=2, description="The slope, in full contrasts, at which a contour stops shrinking.")
    ] = 0.12

    def context_um(self) -> float:
        return self.iterations * self.pixel_size_um

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            slope_per_um = np.hypot(*gradient(field.stain)) * field.px_per_um
            stopping = np.power(1 + slope_per_um / self.edge_per_um, -0.5, dtype=np.float32)
            flatness = blurred(stopping, 0.5 * field.px_per_um)
            inside = geodesic(field.contrast > self.level, flatness, 2**-0.5, self.iterations)
            return split_clumps(inside, field)

        return segment


def chan_vese(inside: Mask, fits_inside: Mask, iterations: int) -> Mask:
    """Move the contour towards the pixels that are nearer to the mean inside than to the mean outside."""
    for step in range(iterations):
        across, down = _steps(inside)
        inside = _smoothed(inside ^ ((across | down) != 0) & (inside ^ fits_inside), step)
    return inside


def geodesic(inside: Mask, flatness: Plane, flat: float, iterations: int) -> Mask:
    """Shrink the contour where `flatness` is over `flat`, and let it slide into the valleys of `flatness`."""
    slope_down, slope_across = np.gradient(flatness)
    stopped = flatness <= flat
    for step in range(iterations):
        inside = inside & (stopped | np.asarray(cv2.erode(inside.view(np.uint8), square(1))).view(bool))
        across, down = _steps(inside)
        pull = slope_across * across + slope_down * down
        inside = _smoothed((pull > 0) | inside & (pull == 0), step)
    return inside


def _steps(inside: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Return central differences along x and y."""
    padded = np.pad(inside.view(np.int8), 1, mode="edge")
    return padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]


def _smoothed(inside: Mask, step: int) -> Mask:
    """One step of flow by curvature. The order of its two halves alternates, so that it favours neither side."""
    halves = [(cv2.dilate, np.minimum), (cv2.erode, np.maximum)]
    pixels = inside.view(np.uint8)
    for along, combine in halves[:: -1 if step % 2 else 1]:
        pixels = reduce(combine, [np.asarray(along(pixels, line), np.uint8) for line in _LINES])
    return pixels.view(bool)
