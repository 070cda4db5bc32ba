"""From colour or fluorescence to one plane in which nuclei stand out, on a scale that holds for the whole slide."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.classical.filters import Plane, blurred, nearby_peak, square
from qpcell.detectors.detector import Image, Scene, Stain


@dataclass(frozen=True)
class _Recipe:
    weights: tuple[float, ...]
    """Of each channel's response."""
    gamma: float
    """Of the response to light. For brightfield 0 would be optical density; more evens out pale and dark nuclei."""
    share: float
    """Of the strongest nuclei's contrast, that counts as full contrast."""
    smoothing_um: float


# Haematoxylin absorbs red light far more than eosin does, and rather more than DAB does.
_RECIPES: dict[Stain, _Recipe] = {
    "he": _Recipe((1.0, -0.1, -0.1), 0.7, 1.0, 0.45),
    "hdab": _Recipe((1.0, 0.0, -0.3), 1.3, 0.4, 0.6),
    "fluorescence": _Recipe((1.0,), 0.8, 0.6, 0.6),
}
# A nucleus holds no square wider than this share of its diameter, so an opening takes it away whole.
_BACKGROUND_SQUARE = 0.71
_PEAK_RADIUS_UM = 3.0
_SAMPLED_PIXELS = 50_000
_STRONG_QUANTILE = 0.985
# Fitting H&E colours: the share of the tissue that is taken to be nuclei, and how far the fit is trusted.
_NUCLEAR_SHARE = 0.06
_FITTED_SHARE = 0.6
# These keep blank glass and noise from being stretched. The first is about a share of the light.
_LEAST_FULL_CONTRAST = 0.15
_LEAST_FULL_CONTRAST_IN_NOISE = 4.0


@dataclass(frozen=True, eq=False)
class Field:
    """One image, and what the classical detectors make of it."""

    image: Image
    stain: Plane
    """The amount of nuclear stain, lightly smoothed. 1 is full contrast: that of a well-stained nucleus."""
    contrast: Plane
    """The same, less its background."""
    px_per_um: float

    def evened(self, gain: float) -> Plane:
        """The contrast as a share of each nucleus's own, from 0 to 1. Dim ones are brightened by at most `gain`."""
        peak = nearby_peak(self.contrast, _PEAK_RADIUS_UM * self.px_per_um)
        return np.minimum(self.contrast / peak.clip(min=1 / gain), 1)

    def rgb(self) -> Image:
        """The image in three channels; fluorescence is grey."""
        return self.image if self.image.shape[2] == 3 else self.image.repeat(3, axis=2)

    def lab(self) -> NDArray[np.float32]:
        """CIE L*a*b*, with lightness from 0 to 100."""
        return np.asarray(cv2.cvtColor(self.rgb() / np.float32(255), cv2.COLOR_RGB2Lab), np.float32)


class Signal:
    """Turns the images of one slide into fields."""

    def __init__(self, scene: Scene, max_diameter_um: float) -> None:
        recipe, light = _RECIPES[scene.stain], np.arange(256) / 255
        response = light**recipe.gamma if scene.stain == "fluorescence" else 1 - light**recipe.gamma
        self._response, self._weights = response.astype(np.float32), np.array([recipe.weights])
        self._px_per_um = 1 / scene.pixel_size_um
        self._smoothing_px = recipe.smoothing_um * self._px_per_um
        self._background_square = square(_BACKGROUND_SQUARE * max_diameter_um * self._px_per_um / 2)
        fields = [self(image) for image in scene.samples()]
        if scene.stain == "he":
            self._weights = self._fitted_weights(fields)
            fields = [self(field.image) for field in fields]
        full = max(
            recipe.share * _strong_contrast(fields),
            _LEAST_FULL_CONTRAST_IN_NOISE * min(_noise(self._unsmoothed(field.image)) for field in fields),
            _LEAST_FULL_CONTRAST * recipe.gamma,
        )
        self._weights = self._weights / full
        self.samples = [replace(each, stain=each.stain / full, contrast=each.contrast / full) for each in fields]
        """Fields from across the tissue."""

    def __call__(self, image: Image) -> Field:
        stain = blurred(self._unsmoothed(image), self._smoothing_px)
        background = np.asarray(cv2.morphologyEx(stain, cv2.MORPH_OPEN, self._background_square), np.float32)
        return Field(image, stain, stain - background, self._px_per_um)

    def sampled(self, pixels: Callable[[Field], NDArray[np.floating]]) -> NDArray[np.float32]:
        """Return the values, or rows of channels, that `pixels` gives at some fixed places of the samples."""
        step = int(np.sqrt(sum(field.stain.size for field in self.samples) / _SAMPLED_PIXELS)) + 1
        thinned = [pixels(field)[::step, ::step] for field in self.samples]
        return np.concatenate([each.reshape(-1, *each.shape[2:]) for each in thinned], dtype=np.float32)

    def _fitted_weights(self, fields: list[Field]) -> NDArray[np.float64]:
        """Turn the weights towards the colour that best tells this slide's darkest spots from the rest (Fisher)."""
        contrast = np.concatenate([field.contrast[::4, ::4].ravel() for field in fields])
        thinned = [cv2.GaussianBlur(field.image, (5, 5), 1.2)[::4, ::4].reshape(-1, 3) for field in fields]
        colours = self._response[np.concatenate(thinned)]
        high, low = np.quantile(contrast, [1 - _NUCLEAR_SHARE, 1 - 2 * _NUCLEAR_SHARE])
        nuclei, rest = colours[contrast > high], colours[contrast <= low]
        if len(nuclei) < 10:
            return self._weights
        apart, spread = nuclei.mean(axis=0) - rest.mean(axis=0), np.cov(nuclei.T) + np.cov(rest.T)
        best = np.linalg.solve(spread + np.eye(3) * (0.002 * np.trace(spread) + 1e-9), apart)
        best *= (self._weights @ apart) / (best @ apart + 1e-9)
        return self._weights + _FITTED_SHARE * (best - self._weights)

    def _unsmoothed(self, image: Image) -> Plane:
        stain = np.asarray(cv2.transform(cv2.LUT(image, self._response), self._weights), np.float32)
        return np.maximum(stain, 0, out=stain)


def _strong_contrast(fields: list[Field]) -> float:
    crowded = np.quantile(np.concatenate([field.contrast[::3, ::3].ravel() for field in fields]), _STRONG_QUANTILE)
    # Where nuclei are few, that quantile is background; the strongest nucleus of a typical field is not.
    sparse = 0.5 * np.median([field.contrast.max() for field in fields])
    return float(max(crowded, sparse))


def _noise(plane: Plane) -> float:
    """The standard deviation of white noise, from mixed differences, to which edges add little."""
    detail = np.abs(np.diff(np.diff(plane, axis=0)[::2], axis=1))
    return float(detail.sum() / max(detail.size, 1) * np.sqrt(np.pi / 8))
