"""A detector's scores over a grid of thresholds and nuclear diameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qpcell.detectors.duplicates import overlap_test
from qpcell.evaluation.detecting import Runner, repeated_run
from qpcell.evaluation.scores import score_points
from qpcell.evaluation.scoring import Trial
from qpcell.objects.regions import Regions
from qpcell.slides.slide import Slide

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
DIAMETERS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5)
"""As multiples of the distance limit."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """Detections closer together than the diameter are one nucleus, and one within it of a true nucleus is a hit."""

    counts: np.ndarray
    """(threshold, diameter) of `Counts`, pooled over images."""
    diameters: Sequence[float]
    unit: str

    def scores(self, name: str) -> list[list[float]]:
        return [[getattr(counts, name) for counts in row] for row in self.counts]

    def to_dict(self) -> dict[str, Any]:
        grid = {"thresholds": THRESHOLDS, "diameters": self.diameters, "unit": self.unit}
        return grid | {name: self.scores(name) for name in ("precision", "recall", "f1")}

    @classmethod
    def pooled(cls, sweeps: Sequence["Sweep"]) -> "Sweep":
        total = replace(sweeps[0], counts=np.sum([each.counts for each in sweeps], axis=0))
        if all((each.diameters, each.unit) == (total.diameters, total.unit) for each in sweeps):
            return total
        return replace(total, diameters=DIAMETERS, unit="× each image's distance limit")


def sweep_image(detector: Runner, slide: Slide | None, areas: Sequence[Regions], trial: Trial) -> Sweep:
    counts = np.empty((len(THRESHOLDS), len(DIAMETERS)), object)
    for row, threshold in enumerate(THRESHOLDS):
        with repeated_run():
            xy = detector.at_threshold(threshold).run(slide, areas).within(areas).xy
        for column, factor in enumerate(DIAMETERS):
            diameter_px = factor * trial.limit.px
            apart = xy[overlap_test(xy, np.ones(len(xy)), diameter_px)]
            counts[row, column] = score_points(apart, trial.truth.xy, diameter_px)
    return Sweep(counts, [round(factor * trial.limit.in_units, 3) for factor in DIAMETERS], trial.limit.unit)
