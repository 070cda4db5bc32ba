"""Setting a quarter of the corrections aside, and scoring a model on them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from qpcell.evaluation.detecting import repeated_run
from qpcell.evaluation.matching import match_points
from qpcell.evaluation.scores import Counts, OutlineCounts, ratio, score_outlines
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.detection import detect
from qpcell_export.fine_tuning.classes import Classes
from qpcell_export.fine_tuning.reading import CorrectedSlide
from qpcell_export.samples import HIT_DISTANCE_UM

_SHARE, _LEAST_SHARE, _MOST_SHARE = 0.25, 0.15, 0.35
_LEAST_WHOLE_PIECES = 4


def split(
    slides: Sequence[CorrectedSlide], classes: Classes, seed: int
) -> tuple[list[CorrectedSlide], list[CorrectedSlide]]:
    """Return what is learnt from and what is held out: whole regions if there are enough, else a strip of each."""
    pieces = [slide.within(piece) for slide in slides for piece in shapely.get_parts(slide.corrections.area)]
    chosen = _whole_pieces(pieces, classes, seed)
    held = [_strip(piece) for piece in pieces] if chosen is None else chosen
    areas = [
        shapely.union_all([piece.corrections.area for piece in held if piece.location == slide.location])
        for slide in slides
    ]
    return (
        [slide.within(slide.corrections.area.difference(area)) for slide, area in zip(slides, areas, strict=True)],
        [slide.within(area) for slide, area in zip(slides, areas, strict=True) if area.area],
    )


def _whole_pieces(pieces: Sequence[CorrectedSlide], classes: Classes, seed: int) -> list[CorrectedSlide] | None:
    """A region may hold most of a class, which then has to stay."""
    if len(pieces) < _LEAST_WHOLE_PIECES:
        return None
    counts = [Counter(classes.codes.get(name, -1) for name in piece.nuclei.classes) for piece in pieces]
    everything, held = sum(counts, Counter[int]()), Counter[int]()
    chosen: list[CorrectedSlide] = []
    for index in np.random.default_rng(seed).permutation(len(pieces)):
        more = held + counts[index]
        leaves_enough = all(more[code] <= everything[code] / 2 for code in range(len(classes.names)))
        fits = held.total() < _SHARE * everything.total() and more.total() <= _MOST_SHARE * everything.total()
        if fits and leaves_enough:
            held = more
            chosen.append(pieces[index])
    shows_all = all(held[code] for code in range(len(classes.names)))
    return chosen if shows_all and held.total() >= _LEAST_SHARE * everything.total() else None


def _strip(piece: CorrectedSlide) -> CorrectedSlide:
    """Cut across the longer side, between two nuclei, where that parts the classes most evenly."""
    nuclei, bounds = piece.nuclei, np.array(piece.corrections.area.bounds)
    count = round(_SHARE * len(nuclei))
    if not count:
        return piece.within(shapely.Polygon())
    strips = []
    for axis in np.argsort(bounds[:2] - bounds[2:], kind="stable"):
        along = np.sort(nuclei.xy[:, axis])
        for side, at in ((axis, len(along) - count), (axis + 2, count)):
            box = bounds + np.array([-1, -1, 1, 1])
            box[side] = (along[at - 1] + along[at]) / 2 + 1e-6
            strips.append(piece.within(shapely.box(*box)))
    totals = Counter(nuclei.classes)

    def unevenness(strip: CorrectedSlide) -> float:
        held = Counter(strip.nuclei.classes)
        return round(max(abs(held[name] / total - _SHARE) for name, total in totals.items()), 1)

    return min(strips, key=unevenness)


@dataclass(frozen=True)
class Score:
    """One model on the held-out areas."""

    centres: Counts
    outlines: OutlineCounts | None
    """If every held-out nucleus is outlined."""
    class_accuracy: float
    """Among the classified nuclei that were found; NaN if the model has none of their classes."""

    @classmethod
    def of(cls, model: Path, slides: Sequence[CorrectedSlide], classes: Classes) -> Self:
        """Run the file through `detect`, as a user will."""
        centres, right, classified = Counts(), 0, 0
        outlines = OutlineCounts() if all(slide.nuclei.are_outlines for slide in slides) else None
        for slide in slides:
            area = Objects.of(ObjectTable.of(Geometries.from_shapely([slide.corrections.area]), plane=slide.plane))
            with repeated_run():
                found = detect(slide.location, **slide.options | {"model": model, "regions": area}).table()
            truth = slide.nuclei
            pairs = match_points(found.geometry.centroids(), truth.xy, HIT_DISTANCE_UM / slide.pixel_size_um)
            centres += Counts.of(pairs)
            if outlines is not None:
                outlines += score_outlines(found.geometry, truth.shapes)
            for ours, theirs in zip(found.class_names()[pairs.predicted], truth.classes[pairs.truth], strict=True):
                if ours in classes.names and theirs in classes.codes:
                    right, classified = right + (ours == classes.names[classes.codes[theirs]]), classified + 1
        return cls(centres, outlines, ratio(right, classified))

    @property
    def counts(self) -> Counts:
        """By the strictest rule that the labels allow."""
        return self.outlines or self.centres

    def figures(self) -> dict[str, float]:
        within = f"centres within {HIT_DISTANCE_UM} µm"
        figures = {f"F1, {within}": self.centres.f1}
        figures |= {f"Precision, {within}": self.centres.precision, f"Recall, {within}": self.centres.recall}
        if self.outlines:
            figures = {"F1, outlines at IoU 0.5": self.outlines.f1, "Panoptic quality": self.outlines.pq} | figures
        return figures | ({} if math.isnan(self.class_accuracy) else {"Right class": self.class_accuracy})
