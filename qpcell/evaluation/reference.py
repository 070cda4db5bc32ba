"""One reference from the marks of several annotators and detectors, and how each of them stands to it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from qpcell.errors import UsageError
from qpcell.evaluation.detecting import DetectorOptions, Runner
from qpcell.evaluation.fusion import Points
from qpcell.evaluation.inputs import Inputs, pair_images
from qpcell.evaluation.outputs import destinations, is_file_name
from qpcell.evaluation.panel import Panel
from qpcell.evaluation.results import plain
from qpcell.evaluation.rule import Limit, Rule
from qpcell.evaluation.scores import Counts
from qpcell.evaluation.sources import MarkSource, distinct_names, several_sources
from qpcell.evaluation.statistics import Estimate, mean_of
from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import format_of
from qpcell.pipeline.options import several
from qpcell.pipeline.progress import Progress, no_progress
from qpcell.slides.locations import Location


@dataclass(frozen=True, eq=False)
class Contributor:
    """An annotator or detector, judged by the consensus of the others alone."""

    name: str
    is_detector: bool
    counts: Counts
    offsets: Points
    """Its marks minus the others' positions, in the consensus's unit."""

    @property
    def bias(self) -> tuple[Estimate, Estimate]:
        """The mean offset in x and in y."""
        return mean_of(self.offsets[:, 0]), mean_of(self.offsets[:, 1])

    @property
    def scatter(self) -> Points:
        """The standard deviation of the offsets in x and in y."""
        return self.offsets.std(axis=0, ddof=1) if len(self.offsets) > 1 else np.full(2, np.nan)


@dataclass(frozen=True, eq=False)
class Consensus:
    """`points` and `review` hold each image's reference, and the points of it that a person should look at."""

    points: dict[str, Objects]
    review: dict[str, Objects]
    contributors: tuple[Contributor, ...]
    limits: dict[str, Limit]
    unit: str
    votes_needed: int
    unpaired: tuple[str, ...]

    @property
    def point_count(self) -> int:
        return sum(int((~each.table().geometry.is_area).sum()) for each in self.points.values())

    def review_rows(self) -> list[tuple[str, float, float, str, int]]:
        """Return the image, x and y in pixels, the reason and the votes of each point to review."""
        return [
            (image, x, y, reason, int(votes))
            for image, objects in self.review.items()
            for table in objects.batches()
            for (x, y), reason, votes in zip(
                table.geometry.xy.tolist(), table.class_names(), table.measurements["Votes"], strict=True
            )
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        sources = [
            {"name": each.name, "role": "detector" if each.is_detector else "annotator", "marks": each.counts.predicted}
            | {score: getattr(each.counts, score) for score in ("f1", "precision", "recall")}
            | {"bias": dict(zip("xy", map(asdict, each.bias), strict=True))}
            | {"scatter": dict(zip("xy", each.scatter.tolist(), strict=True))}
            for each in self.contributors
        ]
        result = {
            "points": self.point_count,
            "votes_needed": self.votes_needed,
            "unit": self.unit,
            "sources": sources,
            "images": [{"name": name, "max_distance_px": limit.px} for name, limit in self.limits.items()],
            "review": [
                dict(zip(("image", "x", "y", "reason", "votes"), row, strict=True)) for row in self.review_rows()
            ],
            "unpaired": self.unpaired,
        }
        return plain(result)


def consensus(
    files: Sequence[MarkSource] = (),
    output: str | os.PathLike[str] | None = None,
    *,
    detections: Sequence[MarkSource] = (),
    slides: Sequence[Location] = (),
    models: Sequence[str] = (),
    min_votes: int | None = None,
    max_distance_um: float | None = None,
    max_distance_px: float | None = None,
    pixel_size_um: float | None = None,
    regions: MarkSource | None = None,
    skip_unpaired: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **options: Unpack[DetectorOptions],
) -> Consensus:
    """Fuse annotators, refine their points with detectors, or let detectors alone build a reference.

    `files` are annotators' marks, in any form that `evaluate` takes. Detectors are `detections`, `models` to run on
    `slides`, and those of `files` that qpcell detected. A point needs `min_votes` of the annotators, or of the
    detectors if there are none; by default, more than half. `output` is a file, or a folder for several images.
    """
    files, detections = several_sources(files), several_sources(detections)
    slides, models = several(slides), several(models)
    if models and not slides:
        raise UsageError("A --model needs a --slide to run on.")
    rule = Rule(max_distance_um=max_distance_um, max_distance_px=max_distance_px, pixel_size_um=pixel_size_um)
    inputs = Inputs(slides, regions)
    by_hand = inputs.sources(files, "annotator")
    sources = [*by_hand, *inputs.sources(detections, "detector")]
    detectors = Runner.of_each(models, options)
    if len(sources) + len(detectors) < 2:
        raise UsageError("A consensus needs at least two annotators or detectors.")
    images, unpaired = pair_images([inputs.slides, *sources, inputs.regions], skip_unpaired=skip_unpaired)
    paths, review_paths = {}, {}
    if output is not None:
        given = [*files, *detections, *slides, regions]
        paths = destinations(Path(output), images, given, "consensus", overwrite)
        review_paths = destinations(review_output(Path(output)), images, given, "consensus", overwrite)

    names = distinct_names([*sources, *detectors])
    panels: dict[str, Panel] = {}
    for done, image in enumerate(images):
        progress("Building the consensus", done / len(images))
        with inputs.slide(image, pixel_size_um) as slide:
            marks = [source.marks(image, slide, pixel_size_um) for source in sources]
            areas = inputs.areas(image, slide, marks)
            marks += [detector.run(slide, areas) for detector in detectors]
        is_detector = [at >= len(by_hand) or bool(each.models) for at, each in enumerate(marks)]
        panels[image] = Panel.of(image, names, marks, is_detector, areas, rule.on(slide), min_votes)

    in_um = all(panel.limit.pixel_size_um for panel in panels.values())
    first = panels[images[0]].fusion
    contributors = tuple(
        Contributor(
            name,
            bool(first.is_detector[at]),
            sum((panel.held_out[at] for panel in panels.values()), Counts()),
            np.concatenate([p.fusion.offsets(at) * (p.limit.units_per_px if in_um else 1) for p in panels.values()]),
        )
        for at, name in enumerate(names)
    )
    result = Consensus(
        {image: panel.points for image, panel in panels.items()},
        {image: panel.review for image, panel in panels.items()},
        contributors,
        {image: panel.limit for image, panel in panels.items()},
        "µm" if in_um else "px",
        first.votes_needed,
        tuple(unpaired),
    )
    for image, path in paths.items():
        result.review[image].write(review_paths[image], overwrite=overwrite)
        points = result.points[image]
        if format_of(path) == "csv":  # a row holds no outline, so a region would be read back as one more point
            points = points.map(lambda table: table[table.geometry.is_point])
        points.write(path, overwrite=overwrite)
    return result


def review_output(output: Path) -> Path:
    return beside(output, "review.geojson", "review")


def beside(output: Path, suffix: str, in_folder: str) -> Path:
    """Name a companion of the output: "a.geojson" gets "a." + `suffix`, and a folder gets `in_folder` inside it."""
    if is_file_name(output):
        return output.with_name(f"{Path(output.name.removesuffix('.gz')).stem}.{suffix}")
    return output / in_folder
