"""A threshold, after dim nuclei have been enhanced."""

from typing import Annotated

from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import otsu_thresholds
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal


class Thresholded(Classical, frozen=True):
    """Dim nuclei enhanced, then one Otsu threshold for the slide, then clumps split."""

    name = "threshold"

    gain: Annotated[float, Meta(ge=1, le=10, description="The most that a dim nucleus is brightened; 1 for none.")] = (
        2.0
    )

    def segmenter(self, signal: Signal) -> Segmenter:
        (level,) = otsu_thresholds(signal.sampled(lambda field: field.evened(self.gain)), classes=2)

        def segment(field: Field) -> Labels:
            return split_clumps(field.evened(self.gain) > level, field)

        return segment
