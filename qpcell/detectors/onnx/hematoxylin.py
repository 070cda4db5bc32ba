"""Showing a brightfield image to a network that expects a nuclear stain, bright on dark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qpcell.detectors.detector import Image
from qpcell.stains.deconvolution import DEFAULT_STAINS, Stains

# As for fluorescence, the 1st percentile becomes 0 and the 99.8th this level.
BRIGHT_LEVEL = 204
_LEAST_RANGE_OD = 0.15
"""So that the noise of an empty slide is not stretched into nuclei."""


@dataclass(frozen=True)
class HematoxylinChannel:
    stains: Stains
    low_od: float
    high_od: float

    @classmethod
    def fitted_to(cls, fields: Sequence[Image], stain: str) -> Self:
        """Fix the range from fields of a slide, whose stain is `he` or `hdab`."""
        stains = DEFAULT_STAINS[stain]
        amounts = [stains.separate(field[::2, ::2])["Hematoxylin"].ravel() for field in fields]
        low, bright = np.quantile(np.concatenate(amounts or [np.zeros(1, np.float32)]).clip(0), [0.01, 0.998]).tolist()
        return cls(stains, low, low + max(bright - low, _LEAST_RANGE_OD) * 255 / BRIGHT_LEVEL)

    def __call__(self, rgb: Image) -> Image:
        scaled = (self.stains.separate(rgb)["Hematoxylin"] - self.low_od) * (255 / (self.high_od - self.low_od))
        return np.rint(scaled.clip(0, 255)).astype(np.uint8)[..., None]
