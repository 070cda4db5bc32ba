"""Blobs as a difference of Gaussians."""

from typing import Annotated

from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, basins
from qpcell.detectors.classical.filters import blurred, nearby_peak
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

# Smoothing moves the zero crossing well outside a small nucleus; its outline is at about this share of the peak.
_LEVEL = 0.3
_LEAST_LEVEL = 0.01


class DifferenceOfGaussians(Classical, frozen=True):
    """A nucleus at each peak of a difference of Gaussians, outlined where that falls away."""

    name = "dog"

    sigma_um: Annotated[float, Meta(ge=0.25, le=8, description="The narrower Gaussian.")] = 1.5
    ratio: Annotated[float, Meta(gt=1, le=4, description="The wider Gaussian over the narrower.")] = 1.6

    def context_um(self) -> float:
        return 3 * self.sigma_um * (self.ratio + 1)

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            sigma_px = self.sigma_um * field.px_per_um
            difference = blurred(field.stain, sigma_px) - blurred(field.stain, sigma_px * self.ratio)
            level = _LEVEL * nearby_peak(difference.clip(min=0), 1.5 * sigma_px) + _LEAST_LEVEL
            return basins(difference, difference > level, 1.5 * sigma_px)

        return segment
