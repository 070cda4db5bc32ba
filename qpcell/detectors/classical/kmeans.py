"""k-means on the colours of the pixels."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.clusters import Values, fit_clusters
from qpcell.detectors.classical.model import Classical, Level, Segmenter
from qpcell.detectors.classical.signal import Field, Signal


class KMeansRgb(Classical, frozen=True):
    """k-means in RGB colour; the stained clusters are nuclei."""

    name = "kmeans-rgb"

    clusters: Annotated[int, Meta(ge=2, le=16, description="How many colours the slide is reduced to.")] = 4
    level: Level = 0.5

    def colours(self, field: Field) -> Values:
        return field.image.astype(np.float32)

    def segmenter(self, signal: Signal) -> Segmenter:
        from scipy.cluster.vq import vq

        contrast = signal.sampled(lambda field: field.contrast)
        centres, clusters = fit_clusters(signal.sampled(self.colours), contrast, self.clusters)
        contrasts = np.bincount(clusters, contrast) / np.bincount(clusters)
        nuclear = contrasts >= min(self.level, contrasts.max())

        def segment(field: Field) -> Labels:
            nearest, _ = vq(self.colours(field).reshape(-1, centres.shape[1]), centres, check_finite=False)
            return split_clumps(nuclear.take(nearest).reshape(field.stain.shape), field)

        return segment


class KMeansLab(KMeansRgb, frozen=True):
    """k-means in Lab colour; the stained clusters are nuclei."""

    name = "kmeans-lab"

    def colours(self, field: Field) -> Values:
        return field.lab()
