"""A threshold, after dim nuclei have been enhanced."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import Plane, nearby_peak, otsu_thresholds
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

_PEAK_RADIUS_UM = 3.0


class Thresholded(Classical, frozen=True):
    """Dim nuclei enhanced, then one Otsu threshold for the slide, then clumps split."""

    name = "threshold"

    gain: Annotated[float, Meta(ge=1, le=10, description="The most that a dim nucleus is brightened; 1 for none.")] = (
        2.0
    )

    def segmenter(self, signal: Signal) -> Segmenter:
        (level,) = otsu_thresholds(signal.sampled(self._enhanced), classes=2)

        def segment(field: Field) -> Labels:
            return split_clumps(self._enhanced(field) > level, field)

        return segment

    def _enhanced(self, field: Field) -> Plane:
        peak = nearby_peak(field.contrast, _PEAK_RADIUS_UM * field.px_per_um)
        return np.minimum(field.contrast / peak.clip(1 / self.gain, 1), 1)
