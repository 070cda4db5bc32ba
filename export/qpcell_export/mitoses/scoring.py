"""Running a mitosis model over samples, and counting its hits as MIDOG does."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.mitoses.model import MitosisModel
from qpcell.detectors.detector import Scene
from qpcell.evaluation.scores import Counts, score_points
from qpcell_export.mitoses.data import PIXEL_SIZE_UM, Slides
from qpcell_export.samples import Sample

HIT_UM = 7.5
_LEAST_RECALL = 0.87
_MARGIN_PX = 16
"""As the runtime leaves around a slide."""


@dataclass(frozen=True, eq=False)
class Found:
    """A model's candidates in one sample, at the sample's own pixel size."""

    sample: Sample
    xy: NDArray[np.float64]
    probability: NDArray[np.floating]
    class_codes: NDArray[np.integer]

    @classmethod
    def in_slides(cls, model: MitosisModel, slides: Slides) -> list[Self]:
        found = []
        for samples in slides.values():
            detect = model.for_scene(Scene("he", PIXEL_SIZE_UM, [sample.image for sample in samples].copy))
            for sample in samples:
                size = sample.image.shape[:2]
                margins = [(_MARGIN_PX, _MARGIN_PX + -(side + 2 * _MARGIN_PX) % model.stride_px) for side in size]
                figures = detect(np.pad(sample.image, [*margins, (0, 0)], constant_values=255))
                xy = figures.centres_px - _MARGIN_PX
                inside = ((xy >= 0) & (xy < size[::-1])).all(axis=1)
                found.append(
                    cls(sample, xy[inside], figures.confidence[inside], np.asarray(figures.class_codes)[inside])
                )
        return found

    def counts(self, threshold: float = 0.5) -> Counts:
        truth = np.asarray(self.sample.points_xy)
        return score_points(self.xy[self.probability >= threshold], truth, HIT_UM / PIXEL_SIZE_UM * self.sample.zoom)

    @property
    def area_mm2(self) -> float:
        return self.sample.image[..., 0].size * (PIXEL_SIZE_UM / self.sample.zoom) ** 2 / 1e6


def total(found: list[Found], threshold: float = 0.5) -> Counts:
    return sum((each.counts(threshold) for each in found), Counts())


def best_offset(fields: list[Found], patches: list[Found]) -> float:
    """Return what to add to the logits so that 0.5 gives the best F1 on the fields, while few patches are missed."""
    logits = np.arange(-2, 6, 0.1)
    thresholds = 1 / (1 + np.exp(-logits))
    # Few figures give a rough curve.
    f1 = np.convolve(np.nan_to_num([total(fields, each).f1 for each in thresholds]), np.hanning(11), "same")
    ranked = np.argsort(-f1)
    best = next((row for row in ranked if total(patches, thresholds[row]).recall >= _LEAST_RECALL), ranked[0])
    return -round(float(logits[best]), 1)
