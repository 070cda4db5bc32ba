"""Counts that add up over images, and the scores that follow from them. A score of nothing at all is NaN."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from qpcell.evaluation.matching import Matching, match_outlines, match_points
from qpcell.evaluation.overlap import Outlines, Overlaps, find_overlaps


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


@dataclass(frozen=True)
class Counts:
    """Pool images with `+`, or `sum(counts, Counts())`."""

    hits: int = 0
    false_alarms: int = 0
    misses: int = 0

    @classmethod
    def of(cls, matching: Matching) -> Counts:
        hits = len(matching.truth)
        return Counts(hits, matching.predicted_count - hits, matching.truth_count - hits)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def predicted(self) -> int:
        return self.hits + self.false_alarms

    @property
    def truth(self) -> int:
        return self.hits + self.misses

    @property
    def precision(self) -> float:
        return ratio(self.hits, self.predicted)

    @property
    def recall(self) -> float:
        return ratio(self.hits, self.truth)

    @property
    def f1(self) -> float:
        return ratio(2 * self.hits, self.predicted + self.truth)


@dataclass(frozen=True)
class OutlineCounts(Counts):
    """Pool images with `+`, or `sum(counts, OutlineCounts())`."""

    iou_sum: float = 0.0
    aji_shared: float = 0.0
    aji_union: float = 0.0
    foreground_shared: float = 0.0
    foreground_sum: float = 0.0

    @classmethod
    def of_overlaps(cls, overlaps: Overlaps, matching: Matching) -> Self:
        by_fit = np.lexsort((overlaps.predicted, -overlaps.ious))
        best = by_fit[np.unique(overlaps.truth[by_fit], return_index=True)[1]]
        left_over = (
            np.delete(overlaps.predicted_areas, overlaps.predicted[best]).sum()
            + np.delete(overlaps.truth_areas, overlaps.truth[best]).sum()
        )
        predicted_area, truth_area, shared_area = overlaps.foreground
        counts = Counts.of(matching)
        return cls(
            counts.hits,
            counts.false_alarms,
            counts.misses,
            float(matching.values.sum()),
            float(overlaps.shared[best].sum()),
            float(overlaps.unions[best].sum() + left_over),
            shared_area,
            predicted_area + truth_area,
        )

    @property
    def pq(self) -> float:
        """Panoptic quality: F1 times the mean IoU of the hits."""
        return ratio(2 * self.iou_sum, self.predicted + self.truth)

    @property
    def aji(self) -> float:
        """Aggregated Jaccard index: each true object takes its best prediction, and the rest add to the union."""
        return ratio(self.aji_shared, self.aji_union)

    @property
    def dice(self) -> float:
        """Dice coefficient of the foreground, whichever object covers it."""
        return ratio(2 * self.foreground_shared, self.foreground_sum)


def score_outlines(predicted: Outlines, truth: Outlines, min_iou: float = 0.5) -> OutlineCounts:
    """Score one image's polygons or label image against its true polygons or label image."""
    overlaps = find_overlaps(predicted, truth)
    return OutlineCounts.of_overlaps(overlaps, match_outlines(overlaps, min_iou))


def score_points(predicted_xy: ArrayLike, truth_xy: ArrayLike, max_distance: float) -> Counts:
    """Score one image's points by the optimal matching within `max_distance`, in the units of the coordinates."""
    return Counts.of(match_points(predicted_xy, truth_xy, max_distance))
