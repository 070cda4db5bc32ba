"""A level for each nucleus, and a watershed between them."""

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import blurred, nearby_peak
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

_DETAIL_UM = 1.0
_SHARPENING = 1.3
_PEAK_RADIUS_UM = 2.0
_LEVEL = 0.5
_LEAST_LEVEL = 0.02


class Watershed(Classical, frozen=True):
    """The one to start with: each nucleus cut at half its own height, and clumps split by a watershed."""

    name = "watershed"

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            detail = field.stain - blurred(field.stain, _DETAIL_UM * field.px_per_um)
            level = _LEVEL * nearby_peak(field.contrast, _PEAK_RADIUS_UM * field.px_per_um) + _LEAST_LEVEL
            return split_clumps(field.contrast + _SHARPENING * detail > level, field)

        return segment
