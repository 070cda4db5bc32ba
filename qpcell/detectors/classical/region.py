"""The region detector: k-means finds the nuclei, and multi-level Otsu grades their staining."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.clusters import fit_clusters
from qpcell.detectors.classical.filters import otsu_thresholds
from qpcell.detectors.classical.model import Classical, Segmenter
from qpcell.detectors.classical.signal import Field, Signal

# Glass, cytoplasm, pale nuclei and dark nuclei.
_CLUSTERS = 4


class Region(Classical, frozen=True):
    """k-means separates nuclei from background, and multi-level Otsu sorts them into three levels of staining."""

    name = "region"

    mode: Annotated[
        Literal["high", "low", "unstained"],
        Meta(description="The palest level to keep: high, low, or unstained for every nucleus."),
    ] = "unstained"

    def segmenter(self, signal: Signal) -> Segmenter:
        contrast = signal.sampled(lambda field: field.contrast)
        centres = np.sort(fit_clusters(contrast, contrast, _CLUSTERS)[0].ravel())
        nuclear = min(float(centres[:3][-2:].mean()), 0.5)
        low, high = otsu_thresholds(signal.sampled(lambda field: field.stain)[contrast > nuclear], classes=3)

        def segment(field: Field) -> Labels:
            labels = split_clumps(field.contrast > nuclear, field)
            if self.mode == "unstained":
                return labels
            excess = field.stain - (high if self.mode == "high" else low)
            return labels * (np.bincount(labels.ravel(), excess.ravel()) > 0).take(labels)

        return segment
