"""Grouping the marks that several annotators and detectors put on the same nuclei, and voting on each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpcell.evaluation.assignment import Indices
from qpcell.evaluation.matching import match_points

Points = NDArray[np.float64]

_ROUNDS = 3
_MIN_MARKS_FOR_BIAS = 20


@dataclass(frozen=True, eq=False)
class Fusion:
    """Groups of at most one mark from each source.

    Annotators decide whether a group is a nucleus, and detectors where it is. Either kind stands in for the other.
    """

    members: Indices
    """(group, source): the index of the source's mark, or -1."""
    marks: Points
    """(group, source, xy), as placed; NaN where there is none."""
    bias: Points
    """(source, xy): how far each source's marks lie from the nuclei, on average."""
    is_detector: NDArray[np.bool_]
    min_votes: int | None

    @property
    def voters(self) -> NDArray[np.bool_]:
        return self.is_detector if self.is_detector.all() else ~self.is_detector

    @property
    def votes_needed(self) -> int:
        voters = int(self.voters.sum())
        return min(self.min_votes or voters // 2 + 1, voters)

    @cached_property
    def votes(self) -> Indices:
        return (self.members[:, self.voters] >= 0).sum(axis=1)

    @cached_property
    def detections(self) -> Indices:
        return (self.members[:, self.is_detector] >= 0).sum(axis=1)

    @property
    def most_detectors_agree(self) -> NDArray[np.bool_]:
        return 2 * self.detections > self.is_detector.sum()

    @cached_property
    def accepted(self) -> NDArray[np.bool_]:
        """Where the voters are evenly split and no quorum was set, the detectors decide."""
        tied = (2 * self.votes == self.voters.sum()) & (self.min_votes is None)
        return (self.votes >= self.votes_needed) | (tied & self.most_detectors_agree)

    def positions(self, without: int | None = None) -> Points:
        """Return each group's mean detector mark, or else its mean annotator mark, both corrected for bias."""
        corrected = self.marks - self.bias
        if without is not None:
            corrected[:, without] = np.nan
        detected = _mean(corrected[:, self.is_detector])
        return np.where(np.isnan(detected), _mean(corrected), detected)

    def offsets(self, source: int) -> Points:
        """Return how far a source's accepted marks lie from where the others put the same nuclei."""
        offsets = (self.marks[:, source] - self.positions(without=source))[self.accepted]
        return offsets[~np.isnan(offsets[:, 0])]


def fuse(points: Sequence[Points], is_detector: ArrayLike, max_distance: float, min_votes: int | None = None) -> Fusion:
    """Match each source in turn to the groups of the others, and measure its bias, for a few rounds.

    Marks only show biases relative to each other, so the median detector, or else annotator, is taken to have none.
    The order of the sources does not matter.
    """
    detectors = np.array(is_detector, bool)
    anchors = detectors if detectors.any() else ~detectors
    order = sorted(range(len(points)), key=lambda at: (not detectors[at], -len(points[at]), points[at].sum()))
    members, marks = np.empty((0, len(points)), np.int64), np.empty((0, len(points), 2))
    bias, measured = np.zeros((len(points), 2)), np.zeros(len(points), bool)
    for _ in range(_ROUNDS):
        for source in order:
            members[:, source], marks[:, source] = -1, np.nan
            kept = (members >= 0).any(axis=1)
            members, marks = members[kept], marks[kept]
            xy, centres = points[source], _mean(marks - bias)
            matching = match_points(xy - bias[source], centres, max_distance)
            measured[source] = len(matching.truth) >= _MIN_MARKS_FOR_BIAS
            if measured[source]:
                bias[source] = _middle(xy[matching.predicted] - centres[matching.truth])
            groups = np.full(len(xy), -1)
            groups[matching.predicted] = matching.truth
            new = len(xy) - len(matching.truth)
            groups[groups < 0] = len(members) + np.arange(new)
            members = np.pad(members, ((0, new), (0, 0)), constant_values=-1)
            marks = np.pad(marks, ((0, new), (0, 0), (0, 0)), constant_values=np.nan)
            members[groups, source], marks[groups, source] = np.arange(len(xy)), xy
    if (measured & anchors).any():
        bias[measured] -= np.median(bias[measured & anchors], axis=0)
    return Fusion(members, marks, bias, detectors, min_votes)


def _mean(marks: Points) -> Points:
    """Average over the sources that have a mark."""
    with np.errstate(invalid="ignore"):
        return np.nansum(marks, axis=1) / (~np.isnan(marks)).sum(axis=1)


def _middle(offsets: Points) -> Points:
    """The mean of the middle three fifths, so that marks paired with the wrong nucleus count for little."""
    return np.sort(offsets, axis=0)[len(offsets) // 5 : -(len(offsets) // 5)].mean(axis=0)
