"""Image quality without a reference: the white check, and an index from edge width and noise (after Yamaguchi)."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

PIXEL_SIZE_UM = 0.5
"""The scale that the coefficients hold for."""
SQUARE_PX = 128
INTERCEPT, PER_EDGE_WIDTH, PER_NOISE = -335.0, 92.6, 1.89
"""A regression of the mean squared error of degraded copies of real tissue; `benchmarks/quality.py` fits it."""

_WHITE = 200
_LINE_STEP = 16
_WIDEST_EDGE_PX = 17
_LEAST_EDGE_HEIGHT = 24
_STRETCH_PX = 16
_MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""
_SLOPE_NOISE = 2.0
"""How much of a squared slope may be noise, per unit of `Quality.noise`."""
_RISE_NOISE = 1.2
"""The steepest places are partly those that noise has steepened. This many deviations on the rise make up for it."""

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Quality:
    """Each array has one value for each square of an image, by row and column."""

    white_share: Floats
    edge_width_px: Floats
    """NaN where there are too few edges to tell."""
    noise: Floats
    """In squared grey levels."""

    @classmethod
    def of(cls, image: NDArray[np.uint8]) -> Self:
        """Measure RGB, or one channel, whose sides are multiples of `SQUARE_PX`. Every sixteenth line is enough."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]
        shape = grey.shape[0] // SQUARE_PX, grey.shape[1] // SQUARE_PX
        # Each sampled row or column comes with its two neighbours: (3, square, line, pixel).
        lines = np.empty((3, *shape, 2, SQUARE_PX // _LINE_STEP, SQUARE_PX), np.float32)
        for each, first in zip(lines, range(_LINE_STEP // 2 - 1, _LINE_STEP), strict=False):
            across, down = grey[first::_LINE_STEP], np.ascontiguousarray(grey[:, first::_LINE_STEP].T)
            each[:, :, 0] = across.reshape(shape[0], -1, shape[1], SQUARE_PX).transpose(0, 2, 1, 3)
            each[:, :, 1] = down.reshape(shape[1], -1, shape[0], SQUARE_PX).transpose(2, 0, 1, 3)
        lines = lines.reshape(3, shape[0] * shape[1], -1, SQUARE_PX)
        noise = _noise(lines)
        values = (lines[1, :, ::2] >= _WHITE).mean(axis=(1, 2)), _edge_width_px(lines, noise), noise
        return cls(*(each.reshape(shape).astype(np.float64) for each in values))

    @property
    def index(self) -> Floats:
        """The degradation, as an estimated mean squared error in grey levels. Higher is worse."""
        return INTERCEPT + PER_EDGE_WIDTH * self.edge_width_px + PER_NOISE * self.noise


def _edge_width_px(lines: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """An edge's width is its rise, from local minimum to local maximum, over its slope. Steep edges weigh most.

    Counting the pixels from minimum to maximum would not do: noise cuts such runs short, and so looks like sharpness.
    """
    profile = lines.mean(axis=0).reshape(-1, SQUARE_PX)
    window = np.ones((1, _WIDEST_EDGE_PX), np.uint8)
    rise = cv2.morphologyEx(cv2.convertScaleAbs(profile), cv2.MORPH_GRADIENT, window).reshape(len(noise), -1)
    squared = np.square(cv2.Sobel(profile, -1, 1, 0, ksize=1, scale=0.5)).reshape(rise.shape)
    squared -= _SLOPE_NOISE * noise[:, None]
    np.maximum(squared, 0, out=squared)
    widths = np.vecdot((rise + _RISE_NOISE * np.sqrt(noise[:, None])) * np.sqrt(squared), squared)
    weights = np.vecdot(squared, squared)
    edges = np.count_nonzero(rise >= _LEAST_EDGE_HEIGHT, axis=1) / _WIDEST_EDGE_PX
    # Tissue that is far out of focus has no edges left, but it is not flat like glass.
    seen = (edges >= 4) | (lines[1, :, :, ::16].std(axis=(1, 2)) >= _LEAST_EDGE_HEIGHT / 3)
    return np.divide(widths, weights, out=np.full_like(widths, np.nan), where=seen & (weights > 0))


def _noise(lines: np.ndarray) -> np.ndarray:
    """The energy that an unsharp mask leaves in the flattest stretches, where the tissue's own detail adds least.

    Crowded, sharp nuclei put an edge in every stretch. Noise is in every pixel, so the median pixel sets a bound.
    """
    detail = lines[1, :, ::2] - (lines[0, :, ::2] + lines[2, :, ::2]) / 2
    detail = (detail[..., 1:-1] - (detail[..., 2:] + detail[..., :-2]) / 2)[..., : SQUARE_PX - _STRETCH_PX]
    stretches = detail.reshape(len(detail), -1, _STRETCH_PX)
    energy = np.sort(np.einsum("ijk,ijk->ij", stretches, stretches), axis=1)
    squares = np.square(stretches).reshape(len(detail), -1)
    median = np.partition(squares, squares.shape[1] // 2, axis=1)[:, squares.shape[1] // 2]
    return np.minimum(energy[:, energy.shape[1] // 8] / _STRETCH_PX, median / _MEDIAN_SQUARE) / 1.5**2
