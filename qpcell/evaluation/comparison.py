"""Several detectors on the same images, against the same truth."""

from __future__ import annotations

import os
import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np
import shapely
from scipy.spatial import KDTree

from qpcell.errors import UsageError
from qpcell.evaluation.detecting import DetectorOptions, Runner, repeated_run
from qpcell.evaluation.inputs import Inputs, pair_images
from qpcell.evaluation.marks import Marks
from qpcell.evaluation.outputs import destinations, file_names
from qpcell.evaluation.results import Evaluation, ImageScore, plain
from qpcell.evaluation.rule import Method, Rule
from qpcell.evaluation.scoring import Trial, pooled
from qpcell.evaluation.sources import MarkSource, Source, distinct_names, several_sources
from qpcell.evaluation.statistics import Estimate, bootstrap, holm, wilcoxon
from qpcell.evaluation.sweep import Sweep, sweep_image
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.options import several
from qpcell.pipeline.progress import Progress, no_progress
from qpcell.slides.locations import Location
from qpcell.slides.slide import Slide

_WARM_UP_S = 3
"""A first run shorter than this is repeated, as loading libraries would be much of its time."""


@dataclass(frozen=True, eq=False)
class Field:
    """A dense part of one image, small enough to show its nuclei."""

    slide: Location
    window: tuple[float, float, float, float]
    """x, y, width and height in pixels."""
    channel: str | None
    """The one in which a detector looked for nuclei, if the image is fluorescence."""


@dataclass(frozen=True, eq=False)
class Contender:
    """One detector's results. The p-values compare its F1 per image with the best detector's."""

    name: str
    evaluation: Evaluation
    f1: Estimate
    precision: Estimate
    recall: Estimate
    seconds: float | None
    megapixels_per_s: float | None
    by_matching: dict[Method, Evaluation]
    sweep: Sweep | None
    outcomes: dict[str, ObjectTable]
    """Hits, misses and false alarms in each image's `Field`."""
    p_signed_rank: float = np.nan
    p_rank_sum: float = np.nan

    @property
    def f1_per_image(self) -> list[float]:
        return [image.counts.f1 for image in self.evaluation.images]

    def to_dict(self) -> dict[str, Any]:
        costs = {method: each.to_dict() for method, each in self.by_matching.items()}
        return (
            {"name": self.name}
            | self.evaluation.to_dict()
            | {
                "intervals": {"f1": self.f1, "precision": self.precision, "recall": self.recall},
                "p_signed_rank": self.p_signed_rank,
                "p_rank_sum": self.p_rank_sum,
                "seconds": self.seconds,
                "megapixels_per_s": self.megapixels_per_s,
                "by_matching": {method: {"f1": each["f1"], "cost": each["cost"]} for method, each in costs.items()},
                "sweep": self.sweep and self.sweep.to_dict(),
            }
        )


@dataclass(frozen=True, eq=False)
class Comparison:
    detectors: tuple[Contender, ...]
    """By falling F1."""
    fields: dict[str, Field]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return plain({"detectors": [each.to_dict() for each in self.detectors]})


def compare(
    slides: Sequence[Location],
    truth: MarkSource,
    output: str | os.PathLike[str] | None = None,
    *,
    models: Sequence[str] = (),
    detections: Sequence[MarkSource] = (),
    sweep: bool = False,
    matching: Method | None = None,
    min_iou: float = 0.5,
    max_distance_um: float | None = None,
    max_distance_px: float | None = None,
    pixel_size_um: float | None = None,
    regions: MarkSource | None = None,
    skip_unpaired: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **options: Unpack[DetectorOptions],
) -> Comparison:
    """Run each of `models` on `slides`, and score them and the ready-made `detections` as `evaluate` does.

    The folder `output` gets DETECTOR/NAME.geojson with the hits, misses and false alarms. `sweep` also scores each
    model at nine thresholds and eleven diameters.
    """
    rule = Rule(matching, min_iou, max_distance_um, max_distance_px, pixel_size_um)
    slides, models, detections = several(slides), several(models), several_sources(detections)
    if not models and (sweep or not detections):
        raise UsageError("There is nothing to run. Add a --model for each detector.")
    detectors, inputs = Runner.of_each(models, options), Inputs(slides, regions)
    files, reference = inputs.sources(detections, "detector"), inputs.source(truth, "truth")
    entrants: list[Runner | Source] = [*detectors, *files]
    entries = [_Entry(name, each) for name, each in zip(distinct_names(entrants), entrants, strict=True)]
    images, unpaired = pair_images([inputs.slides, reference, *files, inputs.regions], skip_unpaired=skip_unpaired)
    if output is not None:
        given = [*slides, truth, *detections, regions]
        for entry, folder in zip(entries, file_names([each.name.replace(".", "_") for each in entries]), strict=True):
            entry.paths = destinations(Path(output) / folder, images, given, "evaluate", overwrite)

    fields = {}
    for done, image in enumerate(images):
        with inputs.slide(image, pixel_size_um) as slide:
            theirs = reference.marks(image, slide, pixel_size_um)
            areas = inputs.areas(image, slide, [theirs])
            found: list[Marks] = []
            for entry in entries:
                progress("Comparing", (done + len(found) / len(entries)) / len(images))
                found.append(entry.marks(image, slide, areas, pixel_size_um))
            shared = _shared_rule(rule, slide, found, theirs)
            trials = [Trial.of(image, ours, theirs, shared, areas) for ours in found]
            if slide and inputs.slides:
                channel = next(filter(None, (each.channel for each in found)), None)
                fields[image] = Field(inputs.slides.entry(image), _dense_window(trials[0], slide), channel)
            for entry, trial in zip(entries, trials, strict=True):
                entry.record(trial, fields.get(image))
                if sweep and isinstance(entry.entrant, Runner):
                    entry.sweeps.append(sweep_image(entry.entrant, slide, areas, trial))
    return Comparison(_ranked([entry.contender(rule, unpaired) for entry in entries]), fields)


@dataclass
class _Entry:
    """What is gathered about one detector as the images go by."""

    name: str
    entrant: Runner | Source
    paths: dict[str, Path] = field(default_factory=dict)
    scores: list[ImageScore] = field(default_factory=list)
    by_matching: dict[Method, list[ImageScore]] = field(default_factory=dict)
    sweeps: list[Sweep] = field(default_factory=list)
    outcomes: dict[str, ObjectTable] = field(default_factory=dict)
    seconds: float = 0
    megapixels: float = 0

    def marks(self, image: str, slide: Slide | None, areas: Sequence[Regions], pixel_size_um: float | None) -> Marks:
        if isinstance(self.entrant, Source):
            return self.entrant.marks(image, slide, pixel_size_um)
        start = time.perf_counter()
        objects = self.entrant.detect(slide, areas)
        seconds = time.perf_counter() - start
        if not self.seconds and seconds < _WARM_UP_S:
            with repeated_run():
                seconds = timeit.timeit(partial(self.entrant.detect, slide, areas), number=1)
        marks = Marks.of(objects, self.name)
        self.seconds += seconds
        is_whole = not areas or areas[0].whole_slide
        area_px = np.prod(marks.image_shape or 0) if is_whole else shapely.union_all(areas[0].shapes).area
        self.megapixels += float(area_px) / 1e6
        return marks

    def record(self, trial: Trial, shown: Field | None) -> None:
        self.scores.append(trial.score())
        for method in get_args(Method):
            if method != "iou" and (method != "inside" or trial.predicted.are_outlines or trial.truth.are_outlines):
                self.by_matching.setdefault(method, []).append(replace(trial, method=method).score())
        outcomes = trial.outcomes()
        if self.paths:
            outcomes.write(self.paths[trial.name], overwrite=True)  # `destinations` has checked it
        if shown:
            table, (x, y, width, height) = outcomes.table(), shown.window
            left, top, right, bottom = table.geometry.bounds().T
            self.outcomes[trial.name] = table[(right > x) & (left < x + width) & (bottom > y) & (top < y + height)]

    def contender(self, rule: Rule, unpaired: Sequence[str]) -> Contender:
        counts = [image.counts for image in self.scores]
        return Contender(
            self.name,
            pooled(self.scores, rule, unpaired),
            bootstrap(counts, "f1"),
            bootstrap(counts, "precision"),
            bootstrap(counts, "recall"),
            self.seconds or None,
            self.megapixels / self.seconds if self.seconds else None,
            {
                method: Evaluation(tuple(scores), rule.min_iou)
                for method, scores in self.by_matching.items()
                if len(scores) == len(self.scores)
            },
            Sweep.pooled(self.sweeps) if self.sweeps else None,
            self.outcomes,
        )


def _shared_rule(rule: Rule, slide: Slide | None, found: Sequence[Marks], truth: Marks) -> Rule:
    """All detectors must be held to one matching and one distance."""
    rule = rule.on(slide)
    methods = [rule.method_for(ours, truth) for ours in found]
    matching = "optimal" if "optimal" in methods else methods[0]
    return replace(rule, matching=matching, pixel_size_um=rule.limit_for([truth], found).pixel_size_um)


def _dense_window(trial: Trial, slide: Slide) -> tuple[float, float, float, float]:
    size = np.array([slide.width, slide.height])
    sides = np.minimum(size, max(160, round(16 * trial.limit.px)))
    centre = size / 2
    if len(xy := trial.truth.xy):
        sample = xy[:: len(xy) // 2000 + 1]
        centre = sample[KDTree(xy).query_ball_point(sample, sides.max() / 2, p=np.inf, return_length=True).argmax()]
    x, y = np.clip(centre - sides / 2, 0, size - sides).round().tolist()
    return x, y, int(sides[0]), int(sides[1])


def _ranked(contenders: list[Contender]) -> tuple[Contender, ...]:
    best, *others = sorted(contenders, key=lambda each: -np.nan_to_num(each.f1.value))
    tests = np.reshape([wilcoxon(each.f1_per_image, best.f1_per_image) for each in others], (-1, 2))
    adjusted = zip(others, holm(tests[:, 0]).tolist(), holm(tests[:, 1]).tolist(), strict=True)
    return best, *(replace(each, p_signed_rank=paired, p_rank_sum=unpaired) for each, paired, unpaired in adjusted)
