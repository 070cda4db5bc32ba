"""Graph-based segmentation (Felzenszwalb and Huttenlocher, 2004)."""

from typing import Annotated

from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import segment_means
from qpcell.detectors.classical.model import Classical, Level, Segmenter
from qpcell.detectors.classical.signal import Field, Signal


class Felzenszwalb(Classical, frozen=True):
    """Pixels of like colour merged along a minimum spanning tree; the stained segments are nuclei."""

    name = "felzenszwalb"

    scale: Annotated[float, Meta(gt=0, le=10_000, description="Higher gives larger segments.")] = 1.0
    sigma_um: Annotated[float, Meta(ge=0, le=4, description="The smoothing of the colours.")] = 0.2
    level: Level = 0.5

    def segmenter(self, signal: Signal) -> Segmenter:
        from skimage.segmentation import felzenszwalb

        def segment(field: Field) -> Labels:
            smallest_px = round((self.min_diameter_um * field.px_per_um) ** 2)
            segments = felzenszwalb(field.image, self.scale, self.sigma_um * field.px_per_um, smallest_px)
            return split_clumps(segment_means(segments, field.contrast) > self.level, field)

        return segment
