"""`qpcell her2`: the HER2/CEP17 ratio of a dual-probe ISH slide, with its ASCO/CAP group and status."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np

from qpcell.assays.assay import Assay, AssayOptions, Result, run_assay
from qpcell.assays.her2 import nuclei, scoring
from qpcell.assays.her2.counting import SIGNAL_CLASSES, Counter, full_resolution_um
from qpcell.assays.her2.page import page
from qpcell.assays.her2.planes import Projection
from qpcell.assays.her2.probes import PROBES, Probes
from qpcell.assays.her2.rules import Guideline, Rules, is_borderline
from qpcell.assays.scope import Scope
from qpcell.errors import InputError, UsageError
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.folders import file_for
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.options import Options, PathLike, several
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.slides.opening import SlideSource, open_slide
from qpcell.slides.slide import Slide

COARSEST_PIXEL_UM = 0.3
_WIDEST_SIGNAL_UM, _SHARP_EDGE_UM = 1.2, 0.9
"""Wider signals are blurred, unless the nuclei's edges show that the focus is good."""
_LEAST_NUCLEAR_OD, _LEAST_NUCLEAR_COUNTS = 0.015, 20

logger = logging.getLogger(__name__)


def her2(
    slide: SlideSource,
    output: PathLike | None = None,
    *,
    all_tumour: bool = False,
    tumour_class: str | Sequence[str] | None = None,
    ihc: int | str | None = None,
    recount: int | str | None = None,
    guideline: Guideline = 2023,
    her2: str | int | None = None,
    cep17: str | int | None = None,
    primaries: ObjectSource | None = None,
    min_area_um2: float = nuclei.AREA_UM2[0],
    max_area_um2: float = nuclei.AREA_UM2[1],
    objects: ObjectSource | None = None,
    formats: str | Sequence[str] = (),
    **options: Unpack[AssayOptions],
) -> Result:
    """Count HER2 and CEP17 signals in singular nuclei, in brightfield dual ISH or FISH.

    A status needs `regions` of invasive tumour, or `all_tumour`. Groups 2 to 4 also need the sample's `ihc` score and,
    at 2+, the group of a second observer's `recount`. `her2` and `cep17` name each probe's colour or channel;
    `primaries` are small annotations of the classes Nucleus, HER2 and CEP17. `objects` replace the detection.

    >>> result = qpcell.her2("slide.ome.tif", regions="tumour.geojson", her2="black")
    >>> result["ratio"], result["group"], result["status"]
    """
    if not 0 <= min_area_um2 < max_area_um2:
        raise UsageError(f"No nucleus is over {min_area_um2} and under {max_area_um2} µm². Check the area limits.")
    with ExitStack() as planes:
        assay = Her2(
            planes,
            Rules.of(guideline, ihc, recount),
            all_tumour,
            named=(her2, cep17),
            marks=primaries,
            area_um2=(min_area_um2, max_area_um2),
            corrected=objects is not None,
            tumour_classes=several(tumour_class),
        )
        return run_assay(assay, slide, output, objects, formats, options)


@dataclass
class Her2(Assay):
    command = "her2"
    defaults: ClassVar[Options] = {"nuclei_only": True, "measurements": False}

    planes: ExitStack
    """Holds the planes of a z-stack open."""
    rules: Rules
    all_tumour: bool
    named: tuple[str | int | None, str | int | None]
    """The colours or channels given for HER2 and CEP17."""
    marks: ObjectSource | None
    """Annotations of the three primaries."""
    area_um2: tuple[float, float]
    corrected: bool
    tumour_classes: Sequence[str] = ()

    def prepare(self, run: Run) -> dict[str, Any]:
        _check_resolution(run.slide, run.slide.pixel_size_xy_um)
        z_count = self._project(run)
        if run.appearance.is_fluorescence and run.slide.is_rgb and run.settings.channel is None:
            run.appearance = run.appearance.with_channel(2)
        _check_resolution(run.slide, [full_resolution_um(run)])
        if run.appearance.is_fluorescence:
            self.probes = Probes.in_fluorescence(run.slide, run.survey.appearance.channels[0], *self.named)
        else:
            self.probes = Probes.in_brightfield(run.slide, *self.named)
        guessed = self.probes.guessed and self.marks is None
        self.counter = counter = Counter.fitted(run, self.probes, self._marks(run), self.area_um2)

        widths_um = [2 * dot.radius_px * counter.pixel_size_um for dot in counter.dots]
        least = (
            _LEAST_NUCLEAR_COUNTS * (run.slide.dtype.kind != "f")
            if run.appearance.is_fluorescence
            else _LEAST_NUCLEAR_OD
        )
        faults = {
            "The nuclear stain is too weak to outline nuclei.": counter.nuclear_contrast <= least,
            "The signals are out of focus.": (
                max(widths_um) > _WIDEST_SIGNAL_UM and counter.nuclear_edge_um > _SHARP_EDGE_UM
            ),
        } | {
            f"No single {name} signals stand out from the noise.": not dot.height
            for name, dot in zip(PROBES, counter.dots, strict=True)
        }
        found = [] if self.corrected else [text for text, applies in faults.items() if applies]
        self._scorer = scoring.Scorer(self.rules, self.all_tumour, guessed, found)
        return asdict(self.rules) | {
            "all_tumour": self.all_tumour,
            "tumour_classes": self.tumour_classes,
            "probes": dict(zip(PROBES, self.probes.names if self.marks is None else ["as marked"] * 2, strict=True)),
            "probes_guessed": guessed,
            "primaries": dict(zip(("nuclei", *PROBES), counter.primaries.vectors.round(3), strict=True)),
            "signal_width_px": [round(2 * dot.radius_px, 2) for dot in counter.dots],
            "nuclear_contrast": round(counter.nuclear_contrast, 3),
            "area_um2": self.area_um2,
            "z_planes": z_count,
        }

    def task(self, run: Run) -> TileTask:
        return self.counter

    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        return self._result(scope, found, choose=True)

    def rescore(self, run: Run, scope: Scope, corrected: Objects) -> Result:
        return self._result(scope, Objects.of(scoring.recounted(corrected.table())), choose=False)

    def is_item(self, each: Classification) -> bool:
        return any(map(each.matches, ("Nucleus", *PROBES)))

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        return page(run, result, self.counter)

    def _result(self, scope: Scope, objects: Objects, *, choose: bool) -> Result:
        found = np.vstack([np.empty((0, 8)), *(scoring.columns(table, scope) for table in objects.batches())])
        members = scope.points_by_group(found[:, :2])
        regions = slice(len(members) - len(scope.shapes), None)
        if choose:
            sampled = members[regions] or members
            found[np.concatenate([rows[scoring.sample(found[rows])] for rows in sampled]), scoring.CODE] = 0
        codes = found[:, scoring.CODE].astype(np.int32)

        def classified() -> Iterator[ObjectTable]:
            done = 0
            for table in objects.batches():
                rows = np.flatnonzero(scoring.is_nucleus(table))
                new, done = codes[done : done + len(rows)], done + len(rows)
                classes = tuple(dict.fromkeys((*nuclei.CLASSES, *SIGNAL_CLASSES, *table.classes)))
                class_codes = np.array([*map(classes.index, table.classes), -1], np.int32)[table.class_codes]
                class_codes[rows[new >= 0]] = new[new >= 0]
                yield replace(table, classes=classes, class_codes=class_codes)

        scores = [self._scorer(found[rows], each, scope) for rows, each in zip(members, scope.groups, strict=True)]
        # The guideline gives a contiguous population of over a tenth its own result, which the total must not dilute.
        pairs = zip(members[regions], scores[regions], strict=True)
        held = [rows for rows, each in pairs if each["status"] == "positive"]
        diluted = held and scores[0]["status"] not in ("positive", "indeterminate")
        if diluted and len(np.unique(np.concatenate(held))) > 0.1 * len(members[0]):
            scores[0] |= {"status": "indeterminate", "reason": "The regions differ, so each has its own result."}
        summary, rows = scope.tabulate(scores)
        if not scope.pooled:
            summary["status"] = rows[0]["status"] = "indeterminate"
            summary["reason"] = rows[0]["reason"] = "None of the regions is of a class for tumour."
        total = codes[members[0]]
        summary["rejected"] = {reason: (total == code).sum() for code, reason in enumerate(nuclei.REASONS, nuclei.CUT)}
        summary["warnings"] = self._warnings(summary)
        counts = "{nuclei} nuclei, ratio {ratio:.2f}, {her2_per_cell:.1f} HER2 per cell, group {group}: "
        headline = (counts.format(**summary) if summary["group"] else "") + summary["status"]
        return Result(summary, Objects(classified), rows, headline)

    def _warnings(self, summary: dict[str, Any]) -> list[str]:
        positive = [each["name"] for each in summary["regions"] if each["status"] == "positive"]
        said = {
            summary["reason"]: summary["status"] not in ("positive", "negative", "equivocal"),
            "HER2 was taken to be {} and CEP17 {}. Confirm with --her2 and --cep17.".format(*self.probes.names): (
                self._scorer.probes_guessed
            ),
            "The result is near a cut-off between groups.": bool(summary["group"]) and is_borderline(summary),
            f"Positive on its own: {', '.join(positive)}.": bool(positive) and summary["status"] != "positive",
        }
        return [text for text, applies in said.items() if applies]

    def _project(self, run: Run) -> int:
        slide, count = run.slide, run.slide.describe()["z_count"]
        if count > 1:
            logger.info("%s: counting in all %d z planes; the objects go in number %d.", slide.name, count, slide.z)
            planes = [
                self.planes.enter_context(open_slide(slide.source, series=slide.series, z=z, t=slide.t))
                for z in range(count)
            ]
            run.slide = Projection(slide, planes, np.maximum if run.appearance.is_fluorescence else np.minimum)
            del run.appearance
        return count

    def _marks(self, run: Run) -> ObjectTable | None:
        if self.marks is None:
            return None
        marks = read_objects(file_for(self.marks, run.slide.name, run.slide.path), slide=run.slide)
        run.inputs += marks.sources
        return marks.table()


def _check_resolution(slide: Slide, sizes_um: Sequence[float] | None) -> None:
    if sizes_um and max(sizes_um) > COARSEST_PIXEL_UM:
        raise InputError(
            f"{slide.name} has pixels of {'' if slide.pixel_size_um else 'about '}{max(sizes_um):.2g} µm, and signals "
            f"need {COARSEST_PIXEL_UM} or less. Scan at 40× or more or, if that size is wrong, give --pixel-size."
        )
