"""Changing the scale of a block of pixels, with OpenCV."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

_OPENCV_TYPES = (np.uint8, np.uint16, np.float32)


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Shrink [height, width, channels] by averaging areas."""
    return _with_opencv(partial(cv2.resize, dsize=(width, height), interpolation=cv2.INTER_AREA), pixels)


def area_sampler(
    x: int, y: int, width: int, height: int, step_x: float, step_y: float
) -> tuple[tuple[int, int, int, int], Callable[[np.ndarray], np.ndarray]]:
    """For a window of a grid with these steps: the source window that it needs, and a function from that to it.

    `resize` cannot start between pixels. But interpolating between means of n pixels gives the exact mean over the
    width of n pixels at any position.
    """
    kernel_x, kernel_y = _area_kernel(step_x), _area_kernel(step_y)
    first_x = (x + 0.5) * step_x - len(kernel_x) / 2
    first_y = (y + 0.5) * step_y - len(kernel_y) / 2
    left, top = math.floor(first_x), math.floor(first_y)
    across, down = math.ceil(width * step_x) + len(kernel_x) + 1, math.ceil(height * step_y) + len(kernel_y) + 1
    to_source = np.array([[step_x, 0, first_x - left], [0, step_y, first_y - top]])

    def resample(pixels: np.ndarray) -> np.ndarray:
        if len(kernel_x) > 1 or len(kernel_y) > 1:
            pixels = cv2.sepFilter2D(pixels, -1, kernel_x, kernel_y, anchor=(0, 0))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    return (left, top, across, down), partial(_with_opencv, resample)


def _area_kernel(step: float) -> np.ndarray:
    """A box of whole pixels, with ends that give it the spread of a box `step` wide."""
    whole = max(1, math.floor(step + 0.1))
    end = whole * (step**2 - whole**2) / (6 * (whole + 1) ** 2 - 2 * (step**2 - 1))
    kernel = np.array([end, *[1] * whole, end] if end > 0.01 else [1] * whole, np.float32)
    return kernel / kernel.sum()


def _with_opencv(operation: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Apply an operation to any type and number of channels, though OpenCV takes few of either."""
    if pixels.dtype not in _OPENCV_TYPES:
        result = _with_opencv(operation, pixels.astype(np.float32))
        if pixels.dtype.kind != "f":
            limits = np.iinfo(pixels.dtype)
            result = np.rint(result).clip(limits.min, np.nextafter(np.float32(limits.max + 1), 0))
        return result.astype(pixels.dtype)
    if pixels.shape[2] in (1, 3, 4):
        return np.atleast_3d(operation(pixels))
    return np.stack([operation(pixels[..., channel]) for channel in range(pixels.shape[2])], axis=-1)
