"""One image's consensus: its points, those to review, and each source's score without its own vote."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import UsageError
from qpcell.evaluation.fusion import Fusion, fuse
from qpcell.evaluation.marks import Marks, check_same_image
from qpcell.evaluation.rule import Limit, Rule
from qpcell.evaluation.scores import Counts, score_points
from qpcell.objects.classification import IGNORED_CLASS, UNCLASSIFIED, Classification
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, coded

REASONS = {
    Classification.named("Kept narrowly", (255, 160, 0)): "One vote fewer would have dropped it.",
    Classification.named("Dropped narrowly", (255, 215, 0)): "One vote more would have kept it.",
    Classification.named("Class disputed", (255, 0, 255)): "No class has more than half of the votes.",
    Classification.named("Not detected", (230, 30, 30)): "It is kept, but no detector found it.",
    Classification.named("Only detected", (0, 160, 255)): "Most detectors found it, but it is not in the reference.",
}
"""Why a point is up for review. Where several hold, the last one is given."""


@dataclass(frozen=True, eq=False)
class Panel:
    fusion: Fusion
    limit: Limit
    held_out: list[Counts]
    points: Objects
    review: Objects

    @classmethod
    def of(
        cls,
        image: str,
        names: Sequence[str],
        marks: Sequence[Marks],
        is_detector: Sequence[bool],
        areas: Sequence[Regions],
        rule: Rule,
        min_votes: int | None,
    ) -> Panel:
        check_same_image(image, marks)
        built_from = [
            {"name": name, "models": each.models, "fingerprint": each.fingerprint}
            for name, each in zip(names, marks, strict=True)
        ]
        marks = [each.within(areas) for each in marks]
        limit = rule.limit_for(marks)
        points = [each.xy for each in marks]
        fusion = fuse(points, is_detector, limit.px, min_votes)
        if min_votes is not None and not 1 <= min_votes <= fusion.voters.sum():
            raise UsageError(f"--min-votes is {min_votes}, but must be from 1 to the {fusion.voters.sum()} who vote.")

        held_out = []
        for at, xy in enumerate(points):
            rest = [other for other in range(len(points)) if other != at]
            quorum = min_votes if fusion.voters[rest].any() else None
            others = fuse([points[each] for each in rest], fusion.is_detector[rest], limit.px, quorum)
            held_out.append(score_points(xy, others.positions()[others.accepted], limit.px))

        winners, disputed = _vote_on_classes(fusion, marks)
        reasons = _reasons(fusion, disputed)
        shape = next((each.image_shape for each in marks if each.image_shape), None)
        slide = {"name": image, "pixel_size_um": limit.pixel_size_um}
        slide |= {"width": shape[1], "height": shape[0]} if shape else {}
        settings = {"max_distance_px": limit.px, "votes_needed": fusion.votes_needed}
        provenance = {"command": "consensus", "slide": slide, "settings": settings, "built_from": built_from}
        classes, codes = coded(winners)
        kept = _points(fusion, fusion.accepted, [Classification.named(name) for name in classes], codes)
        return cls(
            fusion,
            limit,
            held_out,
            Objects.of(ObjectTable.concat([*_outlines(areas), kept]), provenance),
            Objects.of(_points(fusion, reasons >= 0, list(REASONS), reasons), provenance),
        )


def _outlines(areas: Sequence[Regions]) -> list[ObjectTable]:
    """Return the regions that were voted on and what they left out, so that scoring keeps to the same places."""
    ignored = [Classification.named(IGNORED_CLASS)]
    left_out = [
        ObjectTable.of(Geometries.from_shapely(area.excluded), classes=ignored, class_codes=0)
        for area in areas
        if len(area.excluded)
    ]
    return [area.table for area in areas if not area.whole_slide][:1] + left_out


def _vote_on_classes(fusion: Fusion, marks: Sequence[Marks]) -> tuple[list[str | None], NDArray[np.bool_]]:
    """Return each group's commonest class (the first by alphabet on a tie), and whether it lacks a majority."""
    spellings: dict[str, str] = {}
    for name in sorted({name for each in marks for name in each.classes}):
        spellings.setdefault(name.casefold(), name)
    ballots = [
        np.append(marks[at].classes, UNCLASSIFIED)[fusion.members[:, at]]
        for at in np.flatnonzero(fusion.voters).tolist()
    ]

    @cache
    def decide(ballot: tuple[str, ...]) -> tuple[str | None, bool]:
        votes = Counter(sorted(spellings[name.casefold()] for name in ballot if name != UNCLASSIFIED))
        winner, count = votes.most_common(1)[0] if votes else (None, 1)
        return winner, 2 * count <= votes.total()

    decisions = list(map(decide, zip(*ballots, strict=True)))
    return [winner for winner, _ in decisions], np.array([doubt for _, doubt in decisions], bool)


def _reasons(fusion: Fusion, disputed: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Return each group's index into `REASONS`, or -1."""
    kept, votes, both_kinds = fusion.accepted, fusion.votes, (~fusion.voters).any()
    holds = (
        kept & (votes <= fusion.votes_needed) & (votes < fusion.voters.sum()),
        ~kept & (votes == fusion.votes_needed - 1) & (votes > 0),
        kept & disputed,
        kept & both_kinds & (fusion.detections == 0),
        ~kept & both_kinds & fusion.most_detectors_agree,
    )
    return np.select(holds[::-1], range(len(holds))[::-1], -1).astype(np.int32)


def _points(
    fusion: Fusion, rows: NDArray[np.bool_], classes: Sequence[Classification], codes: NDArray[np.int32]
) -> ObjectTable:
    """Return some groups as point annotations, which QuPath lets a person move or delete, from the top down."""
    xy = fusion.positions().round(2)
    order = np.flatnonzero(rows)[np.lexsort(xy[rows].T)]
    measurements = {"Votes": fusion.votes[order]}
    if not fusion.voters.all():
        measurements["Detectors"] = fusion.detections[order]
    return ObjectTable.of(
        Geometries.from_points(xy[order]), classes=classes, class_codes=codes[order], measurements=measurements
    )
