"""The region detector: k-means finds the nuclei, and multi-level Otsu grades their staining."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.clusters import fit_clusters
from qpcell.detectors.classical.filters import otsu_thresholds, segment_means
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
        contrast = signal.sampled(lambda field: field.evened(1))
        centres = np.sort(fit_clusters(contrast, contrast, _CLUSTERS)[0].ravel())
        nuclear = float(centres[:3][-2:].mean())

        def every_nucleus(field: Field) -> Labels:
            return split_clumps(field.evened(1) > nuclear, field)

        if self.mode == "unstained":
            return every_nucleus
        staining = signal.sampled(lambda field: _staining(every_nucleus(field), field))
        least = otsu_thresholds(staining[staining > 0], classes=3)[self.mode == "high"]

        def stained_nuclei(field: Field) -> Labels:
            labels = every_nucleus(field)
            return labels * (_staining(labels, field) > least)

        return stained_nuclei


def _staining(labels: Labels, field: Field) -> NDArray[np.float64]:
    """Return at each pixel its nucleus's mean staining. DAB absorbs blue light, and haematoxylin hardly does."""
    level = field.image[..., 0] if field.image.shape[2] == 1 else 255 - field.image[..., 2]
    return segment_means(labels, level.astype(np.float32)) * (labels > 0)
