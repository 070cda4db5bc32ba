"""Giving one image the colours of another: Macenko et al. (2009) and Reinhard et al. (2001)."""

from typing import Literal, Self, get_args

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from qpcell.errors import InputError, UsageError
from qpcell.stains.deconvolution import optical_density

Method = Literal["macenko", "reinhard"]

_LEAST_DENSITY = 0.15
"""The length of the optical density below which a pixel is glass."""
_MOST_DENSITY = 1.0
"""In any channel. Darker pixels are close to the camera's black, where their colour means nothing."""
_LEAST_PIXELS = 100
_MOST_PIXELS = 250_000
_LEAST_ANGLE = np.radians(3)
_TO_LMS = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
_TO_LAB = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])


class Colours(msgspec.Struct, frozen=True):
    """An image's staining: an origin, and two axes in optical density (Macenko) or three in log LMS (Reinhard).

    Fit it once to pixels from all over a slide, and every tile is changed alike.
    """

    method: Method
    origin: list[float]
    axes: list[list[float]]

    @classmethod
    def of(cls, rgb: NDArray[np.uint8], method: Method) -> Self:
        """Take pixels in any shape that ends in 3. Glass is left out."""
        if method not in get_args(Method):
            raise UsageError(f'"{method}" is no stain normalisation. Choose from: {", ".join(get_args(Method))}.')
        if rgb.dtype != np.uint8 or rgb.shape[-1:] != (3,):
            raise InputError(f"Stain normalisation needs 8-bit RGB, not {rgb.dtype} of shape {rgb.shape}.")
        pixels = rgb.reshape(-1, 1, 3)[:: rgb.size // (3 * _MOST_PIXELS) + 1]
        if len(pixels):
            pixels = pixels[np.linalg.norm(optical_density(pixels), axis=2)[:, 0] > _LEAST_DENSITY]
        if len(pixels) < _LEAST_PIXELS:
            raise InputError("There is too little tissue to normalise its stains. Use an image with more.")
        if method == "macenko":
            return cls(method, [0.0] * 3, _stain_axes(optical_density(pixels)[:, 0].astype(float)).tolist())
        logs = _log_lms(pixels)[:, 0].astype(float)
        spread = (logs @ _TO_LAB.T).std(axis=0).clip(1e-3)
        return cls(method, logs.mean(axis=0).tolist(), (_TO_LAB * spread[:, None]).tolist())

    def changed_to(self, reference: "Colours", rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return (height, width, 3) pixels that have these colours, in those of the reference."""
        matrix = (np.linalg.pinv(self.axes) @ reference.axes).T
        affine = np.column_stack([matrix, reference.origin - matrix @ self.origin])
        if self.method == "macenko":
            light = 255 * 10 ** -cv2.transform(optical_density(rgb), affine)
        else:
            light = cv2.transform(10 ** cv2.transform(_log_lms(rgb), affine).clip(max=4), np.linalg.inv(_TO_LMS))
        return light.clip(0, 255).round().astype(np.uint8)


def normalise_stains(
    image: NDArray[np.uint8], reference: NDArray[np.uint8], method: Method = "macenko"
) -> NDArray[np.uint8]:
    """Return an RGB image, (height, width, 3), with the colours of the reference image."""
    return Colours.of(image, method).changed_to(Colours.of(reference, method), image)


def _log_lms(rgb: NDArray[np.uint8]) -> NDArray[np.floating]:
    return np.log10(cv2.transform(rgb.clip(1).astype(np.float32), _TO_LMS))


def _stain_axes(density: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return haematoxylin and eosin, each as long as its 99th percentile."""
    darkest = density.max(axis=1)
    clear = density[darkest <= max(_MOST_DENSITY, np.median(darkest))]
    second, first = np.linalg.eigh(clear.T @ clear)[1].T[1:]
    first = first * np.sign(first.sum())
    angles = np.percentile(np.arctan2(clear @ second, clear @ first), [1, 99])
    if np.ptp(angles) < _LEAST_ANGLE:
        raise InputError("Macenko's method needs two stains, but the image shows one. Use Reinhard's.")
    stains = np.outer(np.cos(angles), first) + np.outer(np.sin(angles), second)
    stains = stains[np.argsort(-stains[:, 0])]  # haematoxylin absorbs more red
    amounts = np.percentile(density @ np.linalg.pinv(stains), 99, axis=0)
    return stains * amounts[:, None]
