"""Blobs as a difference of Gaussians."""

from typing import Annotated

from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, basins
from qpcell.detectors.classical.filters import blurred
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

# Flat background hovers about zero, so an outline runs just above it.
_ZERO = 0.02


class DifferenceOfGaussians(Classical, frozen=True):
    """A nucleus at each peak of a difference of Gaussians, outlined where that falls to zero."""

    name = "dog"

    sigma_um: Annotated[float, Meta(ge=0.25, le=8, description="The narrower Gaussian.")] = 1.5
    ratio: Annotated[float, Meta(gt=1, le=4, description="The wider Gaussian over the narrower.")] = 2.0

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            sigma_px = self.sigma_um * field.px_per_um
            difference = blurred(field.stain, sigma_px) - blurred(field.stain, sigma_px * self.ratio)
            return basins(difference, difference > _ZERO, 1.5 * sigma_px)

        return segment
