"""The edge detector: multi-scale Canny, with the edges linked into closed outlines."""

from functools import reduce
from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import Plane, blurred, gradient
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

# OpenCV's Canny takes gradients as 16-bit integers.
_GRADIENT_UNITS = 1024


class Edge(Classical, frozen=True):
    """Canny edges at several scales, linked into closed outlines."""

    name = "edge"

    sigma_um: Annotated[float, Meta(ge=0.25, le=4, description="The smoothing at the coarsest scale.")] = 1.0
    scales: Annotated[int, Meta(ge=1, le=4, description="How many scales, each with half the smoothing.")] = 2
    low_rate: Annotated[float, Meta(ge=0, le=1, description="The share of gradients too weak to carry an edge.")] = 0.3
    high_rate: Annotated[float, Meta(ge=0, le=1, description="The share of gradients too weak to start one.")] = 0.7
    link_um: Annotated[float, Meta(ge=0.5, le=4, description="Gaps of about twice this are bridged.")] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low_rate > self.high_rate:
            raise ValueError("low_rate must not be more than high_rate")

    def context_um(self) -> float:
        return 3 * (self.sigma_um + self.link_um)

    def segmenter(self, signal: Signal) -> Segmenter:
        limits = {sigma_um: self._limits(signal, sigma_um) for sigma_um in self.sigma_um / 2 ** np.arange(self.scales)}

        def segment(field: Field) -> Labels:
            weight = reduce(np.add, [_edges(field, sigma_um, *each) for sigma_um, each in limits.items()])
            # An edge is carried across a gap along the level of stain at which it ran.
            link_px = self.link_um * field.px_per_um
            weights, levels = blurred(weight, link_px), blurred(weight * field.stain, link_px)
            inside = (field.stain * weights > levels) | (weights == 0) & (field.contrast > 0.5)
            return split_clumps(inside, field)

        return segment

    def _limits(self, signal: Signal, sigma_um: float) -> tuple[float, float]:
        strengths = signal.sampled(lambda field: np.hypot(*_slopes(field, sigma_um)))
        low, high = np.quantile(strengths, [self.low_rate, self.high_rate]) * _GRADIENT_UNITS
        return low, high


def _slopes(field: Field, sigma_um: float) -> tuple[Plane, Plane]:
    return gradient(blurred(field.stain, sigma_um * field.px_per_um))


def _edges(field: Field, sigma_um: float, low: float, high: float) -> Plane:
    """Return the squared gradient on the edges, so that a nucleus's outline outweighs its chromatin."""
    slopes = _slopes(field, sigma_um)
    whole = [np.multiply(each, _GRADIENT_UNITS, out=np.empty_like(each, np.int16), casting="unsafe") for each in slopes]
    edges = cv2.Canny(whole[0], whole[1], low, high, L2gradient=True)
    strength = np.asarray(cv2.magnitude(*slopes), np.float32)
    return np.asarray(cv2.bitwise_and(strength, strength, mask=edges), np.float32) ** 2
