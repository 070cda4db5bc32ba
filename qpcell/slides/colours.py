"""Stored samples to the channels that a viewer shows."""

import re
from collections.abc import Sequence

import numpy as np

_UNNAMED = re.compile(r"((channel|ch|c)?[ _:]*[\d:]*)?", re.IGNORECASE)
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


def are_rgb_planes(dtype: np.dtype, names: Sequence[str | None], colours: Sequence[str | None] = ()) -> bool:
    """Whether channels stored apart are one colour image, by their names and display colours ("FF0000")."""
    words = [(name or "").strip().lower() for name in names]
    if words in (["red", "green", "blue"], ["r", "g", "b"]):
        return True
    shown_as_rgb = len(set(colours)) < 2 or [str(each).upper() for each in colours] == ["FF0000", "00FF00", "0000FF"]
    return len(words) == 3 and dtype == np.uint8 and shown_as_rgb and all(map(_UNNAMED.fullmatch, words))


def looks_like_alpha(sample: np.ndarray) -> bool:
    """Tell opacity from a fourth fluorescence channel, which is never saturated over a quarter of its area."""
    return bool(np.mean(sample == _white(sample.dtype)) > 0.25)


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Drop the last sample. Colour pixels that hold nothing at all are unscanned glass, so white."""
    colours = pixels[..., :-1]
    if colours.shape[2] == 3 and not pixels[..., -1].all():
        return np.where(pixels.any(axis=2, keepdims=True), colours, _white(pixels.dtype))
    return colours


def ycbcr_to_rgb(pixels: np.ndarray) -> np.ndarray:
    rgb = (pixels - np.array([0, 128, 128], np.float32)) @ _YCBCR_TO_RGB
    return np.rint(rgb).clip(0, 255).astype(np.uint8)


def cmyk_to_rgb(inks: np.ndarray) -> np.ndarray:
    white = _white(inks.dtype)
    paper = white - inks.astype(np.float32)
    return np.rint(paper[..., :3] * paper[..., 3:4] / white).astype(inks.dtype)


def _white(dtype: np.dtype) -> int:
    return np.iinfo(dtype).max if dtype.kind in "ui" else 1
