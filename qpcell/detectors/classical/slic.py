"""SLIC superpixels (Achanta and others, 2012)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.filters import segment_means
from qpcell.detectors.classical.model import Classical, Level, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

# It divides the stride, so that the seeds of all tiles lie on one grid.
_SPACING_PX = 8


class Slic(Classical, frozen=True):
    """Superpixels of about 4 µm in Lab colour; the stained ones are joined into nuclei."""

    name = "slic"

    compactness: Annotated[float, Meta(ge=0.1, le=1000, description="Higher gives squarer superpixels.")] = 10.0
    level: Level = 0.5

    def segmenter(self, signal: Signal) -> Segmenter:
        from skimage.segmentation import slic

        def segment(field: Field) -> Labels:
            lab = field.lab()
            superpixels = slic(
                lab,
                n_segments=max(field.stain.size // _SPACING_PX**2, 1),
                # scikit-image stretches each image to its own range, which must not change what a colour weighs.
                compactness=self.compactness / (float(np.ptp(lab)) or 1),
                convert2lab=False,
                enforce_connectivity=False,
            )
            return split_clumps(segment_means(superpixels, field.contrast) > self.level, field)

        return segment
