"""Scoring one set of marks against another."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from qpcell.errors import InputError
from qpcell.evaluation.inputs import Inputs, pair_images
from qpcell.evaluation.marks import Marks, check_same_image
from qpcell.evaluation.matching import Matching, match_outlines
from qpcell.evaluation.outputs import destinations
from qpcell.evaluation.overlap import Overlaps, find_overlaps
from qpcell.evaluation.results import Confusion, Cost, Evaluation, ImageScore, has_both_sides
from qpcell.evaluation.review import outcomes
from qpcell.evaluation.rule import Limit, Method, Rule, match_by_distance
from qpcell.evaluation.scores import Counts, OutlineCounts
from qpcell.evaluation.sources import MarkSource
from qpcell.objects.collection import Objects
from qpcell.objects.regions import Regions
from qpcell.pipeline.options import several
from qpcell.slides.locations import Location

logger = logging.getLogger(__name__)

IOU_LEVELS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def evaluate(
    predicted: MarkSource,
    truth: MarkSource,
    *,
    slides: Location | Sequence[Location] = (),
    matching: Method | None = None,
    min_iou: float = 0.5,
    max_distance_um: float | None = None,
    max_distance_px: float | None = None,
    pixel_size_um: float | None = None,
    regions: MarkSource | None = None,
    skip_unpaired: bool = False,
    review: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score predicted points, outlines or label images against true ones.

    Each side is a file, a folder, `Objects`, a label array, an (n, 2) array of x and y, or a dictionary of those by
    image name. Of a cell, the nucleus is compared. `review` is a file, or a folder for several images, that gets the
    hits, misses and false alarms as QuPath classes. `slides` give the pixel size, and place NDPA files.

    >>> evaluate([(10, 10), (40, 10)], [(11, 10)], max_distance_px=5).precision
    0.5
    """
    rule = Rule(matching, min_iou, max_distance_um, max_distance_px, pixel_size_um)
    slides = several(slides)
    inputs = Inputs(slides, regions)
    found, reference = inputs.source(predicted, "predicted"), inputs.source(truth, "truth")
    names, unpaired = pair_images([found, reference, inputs.regions, inputs.slides], skip_unpaired=skip_unpaired)
    given = [predicted, truth, regions, *slides]
    paths = {} if review is None else destinations(Path(review), names, given, "evaluate", overwrite)
    images = []
    for name in names:
        with inputs.slide(name, pixel_size_um) as slide:
            ours = found.marks(name, slide, pixel_size_um, any_size=True)
            size_um = pixel_size_um or ours.provenance.get("slide", {}).get("pixel_size_xy_um")
            theirs = reference.marks(name, slide, size_um, any_size=ours.are_large)
            areas = inputs.areas(name, slide, [theirs])
            trial = Trial.of(name, ours, theirs, rule.on(slide), areas)
        images.append(trial.score())
        if paths:
            trial.outcomes().write(paths[name], overwrite=overwrite)
    return pooled(images, rule, unpaired)


def pooled(images: Sequence[ImageScore], rule: Rule, unpaired: Sequence[str]) -> Evaluation:
    methods = {image.matching: image.name for image in images if has_both_sides(image)}
    if len(methods) > 1:
        raise InputError(
            f'"{methods["iou"]}" has outlines on both sides and "{methods["optimal"]}" has points, so they would be '
            "scored by different rules. Use --matching optimal."
        )
    if outside := sum(image.outside_regions for image in images):
        logger.info("%s objects lie outside the regions that were marked, and are not scored.", f"{outside:,}")
    return Evaluation(tuple(images), rule.min_iou, tuple(unpaired))


@dataclass(frozen=True, eq=False)
class Trial:
    """One image's predictions beside its truth."""

    name: str
    predicted: Marks
    truth: Marks
    method: Method
    min_iou: float
    limit: Limit
    outside_regions: int

    @classmethod
    def of(cls, name: str, predicted: Marks, truth: Marks, rule: Rule, areas: Sequence[Regions]) -> Trial:
        _refuse_flattery(name, predicted, truth)
        check_same_image(name, [predicted, truth])
        before = len(predicted) + len(truth)
        predicted, truth = predicted.within(areas), truth.within(areas)
        if before and not len(predicted) + len(truth):
            logger.warning("%s: no object lies inside the regions. Check that they were drawn on this image.", name)
        method, limit = rule.method_for(predicted, truth), rule.limit_for([truth], [predicted])
        return cls(name, predicted, truth, method, rule.min_iou, limit, before - len(predicted) - len(truth))

    @cached_property
    def overlaps(self) -> Overlaps:
        sides = self.predicted, self.truth
        grids = [side.image_shape for side in sides if side.is_label_image and side.image_shape]
        return find_overlaps(self.predicted.shapes, self.truth.shapes, grids)

    @cached_property
    def matching(self) -> Matching:
        if self.method == "iou":
            return match_outlines(self.overlaps, self.min_iou)
        return match_by_distance(self.predicted, self.truth, self.method, self.limit)

    def score(self) -> ImageScore:
        counts, by_iou, cost = Counts.of(self.matching), {}, None
        if self.method == "iou":
            counts = OutlineCounts.of_overlaps(self.overlaps, self.matching)
            by_iou = {iou: Counts.of(match_outlines(self.overlaps, iou)) for iou in IOU_LEVELS}
        if self.method != "iou" or not (len(self.predicted) and len(self.truth)):
            distances = np.minimum(self.matching.values * self.limit.units_per_px, self.limit.in_units)
            penalty = (counts.false_alarms + counts.misses) * self.limit.in_units**2
            cost = Cost(float((distances**2).sum()), penalty, f"{self.limit.unit}²")
        return ImageScore(
            self.name, self.method, counts, by_iou, self._confusion(), self.limit, cost, self.outside_regions
        )

    def outcomes(self) -> Objects:
        measurement = ("IoU", 1.0) if self.method == "iou" else (f"Distance {self.limit.unit}", self.limit.units_per_px)
        slide = self.predicted.provenance.get("slide")
        provenance = {"command": "evaluate", "matching": self.method} | ({"slide": slide} if slide else {})
        return Objects.of(outcomes(self.predicted, self.truth, self.matching, *measurement), provenance)

    def _confusion(self) -> Confusion:
        given = np.full(len(self.truth), None)
        given[self.matching.truth] = self.predicted.classes[self.matching.predicted]
        false_alarms = np.delete(self.predicted.classes, self.matching.predicted)
        return Counter([*zip(self.truth.classes, given, strict=True), *((None, name) for name in false_alarms)])


def _refuse_flattery(name: str, predicted: Marks, truth: Marks) -> None:
    for source in truth.provenance.get("built_from", ()):
        same_marks = len(predicted) and source.get("fingerprint") == predicted.fingerprint
        if same_marks or set(predicted.models) & set(source.get("models", ())):
            raise InputError(
                f'{name}: the predictions ("{source.get("name")}") helped to build this consensus, which would flatter '
                "them. Read their score in the consensus report, or build the consensus without them."
            )
