"""The mitosis study's 150 features of a patch: 56 + 32 of texture, 8 of shape and 54 of colour."""

import cv2
import numpy as np
from numpy.typing import NDArray

FEATURES = 150

_RING = ((1, 2), (0, 2), (0, 1), (0, 0), (1, 0), (2, 0), (2, 1), (2, 2))
"""A pixel's neighbours as (row, column), anticlockwise from the east."""
_KIRSCH = np.array([np.roll([5, 5, -3, -3, -3, -3, -3, 5], turn) for turn in range(8)])
_CODES = [code for code in range(256) if code.bit_count() == 3]
_RADII_PX = (1, 2, 3, 4)
_BINS = 9


def patch_features(rgb: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Describe a patch of at least 16 px whose object is at its centre."""
    grey = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)
    return np.concatenate([directional_pattern(grey), frequency_pattern(grey), dark_shape(grey), colours(rgb)])


def directional_pattern(grey: NDArray[np.uint8]) -> NDArray[np.float64]:
    """LDP (Jabid et al., 2010): the share of each code of the three strongest Kirsch responses, in order of code."""
    height, width = grey.shape
    ring = np.stack([grey[y : height - 2 + y, x : width - 2 + x] for y, x in _RING], -1)
    strongest = np.argsort(-np.abs(ring @ _KIRSCH.T), kind="stable")[..., :3]
    codes = (1 << strongest).sum(axis=-1).ravel()
    return np.bincount(codes, minlength=256)[_CODES] / len(codes)


def frequency_pattern(grey: NDArray[np.uint8]) -> NDArray[np.float64]:
    """LFP: the spectrum of eight samples on a circle round each pixel, as (radius, mean or deviation, 1 to 4 waves)."""
    plane, margin = grey.astype(np.float32), max(_RADII_PX)
    size = grey.shape[1] - 2 * margin, grey.shape[0] - 2 * margin
    middle = complex(grey.shape[1] - 1, grey.shape[0] - 1) / 2
    points = middle + np.outer(_RADII_PX, np.exp(2j * np.pi * np.arange(8) / 8))
    samples = np.array([[cv2.getRectSubPix(plane, size, (at.real, at.imag)) for at in circle] for circle in points])
    waves = np.exp(-2j * np.pi * np.outer(range(1, 5), range(8)) / 8).astype(np.complex64)
    magnitudes = np.abs(waves @ samples.reshape(len(_RADII_PX), 8, -1)) / 8
    return np.hstack([magnitudes.mean(axis=2), magnitudes.std(axis=2)]).ravel().astype(float)


def dark_shape(grey: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Of the piece below Otsu's threshold that is most at the centre, in pixels.

    Area, perimeter, eccentricity, circularity, solidity, length, distance from the centre, and the number of pieces.
    """
    mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    pieces = [each for each in contours if cv2.contourArea(each) >= 4]
    if not pieces:
        return np.zeros(8)
    middle = (grey.shape[1] - 1) / 2, (grey.shape[0] - 1) / 2
    piece = max(pieces, key=lambda each: cv2.pointPolygonTest(each, middle, measureDist=True))
    moments, perimeter = cv2.moments(piece), cv2.arcLength(piece, closed=True)
    area, xx, xy, yy = (moments[key] for key in ("m00", "mu20", "mu11", "mu02"))
    minor, major = np.linalg.eigvalsh([[xx, xy], [xy, yy]]) / area
    offset = np.hypot(moments["m10"] / area - middle[0], moments["m01"] / area - middle[1])
    roundness = (
        np.sqrt(1 - minor / major),
        4 * np.pi * area / perimeter**2,
        area / cv2.contourArea(cv2.convexHull(piece)),
    )
    return np.array([area, perimeter, *roundness, 4 * np.sqrt(major), offset, len(pieces)])


def colours(rgb: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The histograms of red, green, blue, hue, saturation and value."""
    planes = np.dstack([rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)]).reshape(-1, 6).astype(int)
    return np.bincount((planes * _BINS // 256 + _BINS * np.arange(6)).ravel(), minlength=6 * _BINS) / len(planes)
