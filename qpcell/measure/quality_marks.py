"""Folds and pen marks, found in a small picture of a brightfield slide."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.stains.deconvolution import optical_density

PIXEL_SIZE_UM = 8.0
"""The scale of the picture."""

_NARROWEST_STROKE_UM = 90
_WIDEST_FOLD_UM = 240
_SHORTEST_FOLD_UM = 350
_FOLD_GAIN = 1.6
_FOLD_OD = 0.45
_TISSUE_OD = 0.12


def pen_and_folds(rgb: NDArray[np.uint8]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    density = optical_density(rgb)
    pen = _pen(density, rgb)
    return pen, _folds(density) & ~pen


def _pen(density: np.ndarray, rgb: np.ndarray) -> NDArray[np.bool_]:
    """Ink has a colour that no routine stain has, and unlike tissue it has no gaps. Red ink looks like blood."""
    red, green, blue = cv2.split(density)
    is_green = (red > 0.25) & (green < 0.75 * red) & (0.8 * green < blue)
    is_green = cv2.medianBlur(is_green.view(np.uint8), 5) > 0  # nuclei show through it
    is_blue = (red > 0.6) & (green < 0.85 * red) & (blue < 0.4 * green)
    # Pure black is the padding of a scan, and DAB at its darkest is still brown.
    is_black = (cv2.min(red, green) > 0.6) & (np.abs(blue - red) < 0.12 * red) & (np.abs(green - red) < 0.12 * red)
    is_black |= cv2.min(cv2.min(red, green), blue) > 0.85
    ink = (is_green | is_blue | (is_black & (rgb[..., 0] > 3))).view(np.uint8)
    strokes = cv2.morphologyEx(ink, cv2.MORPH_OPEN, _square(_NARROWEST_STROKE_UM), borderValue=0)
    return cv2.dilate(strokes, _square(3 * PIXEL_SIZE_UM)) > 0


def _folds(density: np.ndarray) -> NDArray[np.bool_]:
    """A fold is a long, dark band with the hue of the tissue beside it: the same stains, two or three times over."""
    smooth = cv2.blur(density, (3, 3))
    beside = cv2.morphologyEx(cv2.blur(density, (9, 9)), cv2.MORPH_OPEN, _square(_WIDEST_FOLD_UM))
    total, total_beside = (cv2.transform(each, np.full((1, 3), 1 / 3)) for each in (smooth, beside))
    band = (total > _FOLD_OD) & (total > _FOLD_GAIN * total_beside) & (total_beside > _TISSUE_OD)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(band.view(np.uint8))
    folds = np.zeros(band.shape, bool)
    long = np.hypot(boxes[:, 2], boxes[:, 3]) * PIXEL_SIZE_UM >= _SHORTEST_FOLD_UM
    for label in np.flatnonzero(long[1:]) + 1:
        x, y, width, height, area = boxes[label]
        window = np.s_[y : y + height, x : x + width]
        inside = labels[window] == label
        gain = smooth[window][inside].mean(axis=0) / beside[window][inside].mean(axis=0).clip(1e-3)
        across, along = np.sqrt(12 * np.linalg.eigvalsh(np.cov(np.nonzero(inside))).clip(0))
        if gain.max() < 1.3 * gain.min() and along > 4 * across and area > 2.5 * along:
            folds[window] |= inside
    return folds


def _square(side_um: float) -> NDArray[np.uint8]:
    return np.ones((round(side_um / PIXEL_SIZE_UM) | 1,) * 2, np.uint8)
