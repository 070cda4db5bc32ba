"""The most accurate of the classical detectors."""

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import blurred, nearby_peak
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal


class Watershed(Classical, frozen=True):
    """Each nucleus cut at half its own height, and clumps split by a watershed. The best of the classical detectors."""

    name = "watershed"

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            sharpened = field.contrast + 0.9 * (field.stain - blurred(field.stain, 2 * field.px_per_um))
            return split_clumps(sharpened > 0.5 * nearby_peak(field.contrast, 2 * field.px_per_um) + 0.02, field)

        return segment
