"""What an assay has to supply, and the one way in which all of them are run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from qpcell.assays.corrections import Corrections, marked
from qpcell.assays.density import HOT_SPOT
from qpcell.assays.qc.screen import POOR_QUALITY, over_screened_tiles
from qpcell.assays.scope import Scope
from qpcell.destination import written_whole
from qpcell.errors import InputError
from qpcell.objects.classification import IGNORED_CLASS, Classification
from qpcell.objects.collection import Objects
from qpcell.objects.folders import file_for
from qpcell.objects.formats.registry import suffix_of, writer_for
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.options import Options, PathLike, Settings, several
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.report.assay import overview, summary_table, what_was_run
from qpcell.report.frame import write_page
from qpcell.slides.opening import SlideSource

logger = logging.getLogger(__name__)


class AssayOptions(Options, total=False):
    keep_poor_quality: bool | None
    """Also score the tissue that `qc` rejects."""


@dataclass(frozen=True)
class Result:
    """An assay's answer for one slide. `result["cells"]` is short for `result.summary["cells"]`."""

    summary: dict[str, Any]
    """What NAME.json holds: plain values, with None for whatever cannot be given."""
    objects: Objects
    """The objects that were scored."""
    rows: list[dict[str, Any]]
    """This slide's rows of summary.csv: the slide first, then its regions."""
    headline: str
    """The result in one line."""
    annotations: ObjectTable = field(default_factory=lambda: ObjectTable.concat([]))
    """What NAME.geojson holds beside the objects, such as the hot spot."""
    files: tuple[Path, ...] = ()

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __repr__(self) -> str:
        return f"<Result: {self.headline}>"


class Assay(ABC):
    """One slide's analysis, from before its first tile to its report. It may keep what it learns between steps."""

    command: ClassVar[str]
    """Also names its template, if it has one: `report/templates/COMMAND.html`, which extends `assay.html`."""
    defaults: ClassVar[Options] = {}
    """Where this assay's defaults differ from those of `detect`."""
    drawn: ObjectTable = ObjectTable.concat([])
    """For `rescore`: the corrected file's annotations, such as the hot spot that was reviewed."""
    tumour_classes: Sequence[str] = ()
    """The classes of regions that are tumour, in place of the usual words."""

    def prepare(self, run: Run) -> dict[str, Any]:
        """Refuse an unsuitable slide, fix what holds for all of it, and return the settings for the provenance."""
        return {}

    def task(self, run: Run) -> TileTask:
        """Return the work on one tile, as a frozen dataclass that can be pickled. By default, that of `detect`."""
        return run.find_cells

    @abstractmethod
    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        """Score what the tiles found. The summary may list "warnings"."""

    def rescore(self, run: Run, scope: Scope, corrected: Objects) -> Result:
        """Score the detections and points that a person has corrected."""
        return self.score(run, scope, corrected)

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        """Return what the template needs; see `assay.html`."""
        return {"overview": overview(run, result.annotations), "summary_table": summary_table(result.rows)}

    def is_item(self, each: Classification) -> bool:
        """Is an annotation of this class something that a person outlined to be counted, and not a region?"""
        return False


def run_assay(
    assay: Assay,
    slide: SlideSource,
    output: PathLike | None,
    objects: ObjectSource | None,
    formats: str | Sequence[str],
    options: Options,
) -> Result:
    """Score a slide and, if a folder is given, write NAME.geojson (or other formats), NAME.html and NAME.json to it."""
    folder = None if output is None else Path(output)
    suffixes = [*dict.fromkeys(map(suffix_of, several(formats) or ["geojson"])), ".html", ".json"]
    for suffix in suffixes[:-2]:
        writer_for(Path(suffix))  # a missing extra shows now, not after the night's work
    shared: Any = dict(options)
    screened = not shared.pop("keep_poor_quality", False)
    with Run.opened(assay.command, slide, Settings(assay.defaults, shared)) as run:
        files = [folder / f"{run.slide.name}{suffix}" for suffix in suffixes] if folder else []
        warnings: list[str] = []
        corrections = None if objects is None else _corrections(assay, objects, run, warnings)
        run.check_outputs(files)
        own_settings = assay.prepare(run)
        run.provenance["settings"][assay.command] = _plain(own_settings)
        run.provenance["settings"]["quality_check"] = screened

        if corrections is None:
            task = assay.task(run)
            found, poor = over_screened_tiles(run, task, folder) if screened else (run.over_tiles(task, folder), None)
            scope = Scope(run, poor, assay.tumour_classes)
            result = assay.score(run, scope, found if scope.poor is None else found.map(scope.without_poor))
            result, notes = replace(result, objects=marked(result.objects)), {}
        else:
            poor = corrections.drawn[corrections.drawn.in_classes([POOR_QUALITY.name])]
            poor, assay.drawn = poor if screened and len(poor) else None, corrections.drawn
            scope = Scope(run, poor, assay.tumour_classes, area_is_known=run.regions is not None)
            result, notes = assay.rescore(run, scope, corrections.items), {"corrections": corrections.changes}
        result = _completed(result, run, scope, notes, warnings)
        if files:
            _write(assay, run, scope, result, files)
    for warning in result["warnings"]:
        logger.warning("%s: %s", run.slide.name, warning)
    return replace(result, files=tuple(files))


def _corrections(assay: Assay, source: ObjectSource, run: Run, warnings: list[str]) -> Corrections:
    """Without regions, the file's own annotations serve, provided that this loses none of its detections."""
    objects = read_objects(file_for(source, run.slide.name, run.slide.path), slide=run.slide)
    run.inputs += objects.sources
    name = objects.sources[-1].name if objects.sources else "The objects"
    facts, size = objects.provenance.get("slide", {}), (run.slide.width, run.slide.height)
    corrections = Corrections.of(objects, (run.slide.z, run.slide.t), assay.is_item)
    drawn = corrections.drawn[~corrections.drawn.in_classes([HOT_SPOT.name, POOR_QUALITY.name])]
    regions = None
    if run.regions is None and not drawn.in_classes([IGNORED_CLASS]).all():
        regions = Regions.read(Objects.of(drawn), slide=run.slide)
    for table in corrections.items.batches():
        xy = table.geometry.centroids()
        if (facts.get("width", size[0]), facts.get("height", size[1])) != size or ((xy < 0) | (xy > size)).any():
            raise InputError(f"{name} does not fit {run.slide.name}. Use the objects that were exported from it.")
        if regions and not regions.locate(xy[table.types != ObjectType.ANNOTATION])[0].all():
            warnings.append(f"The annotations of {name} do not hold all its cells, so they were not used as regions.")
            regions = None
    if not len(corrections.items) and not len(corrections.drawn) and len(objects):
        raise InputError(f"{name} holds nothing to count in this plane. Export all objects from QuPath.")
    run.regions = run.regions or regions
    return corrections


def _completed(result: Result, run: Run, scope: Scope, notes: dict[str, Any], warnings: list[str]) -> Result:
    notes["poor_quality_percent"] = None if scope.poor is None else scope.poor_percent
    notes["warnings"] = [*result.summary.get("warnings", ()), *warnings, *scope.warnings()]
    annotations = ObjectTable.concat([result.annotations, *([] if scope.poor is None else [scope.poor])])
    planes = np.tile(np.array([-1, run.slide.z, run.slide.t], np.int32), (len(annotations), 1))
    return replace(
        result,
        summary=_plain({"qpcell": run.provenance} | result.summary | notes),
        objects=Objects(result.objects.batches, run.provenance, sources=run.inputs),
        rows=_plain(result.rows),
        annotations=replace(annotations, planes=planes),
    )


def _plain(value: Any) -> Any:
    """As JSON gives it back: numpy's values become Python's, and NaN becomes None."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda array: array.tolist()))


def _write(assay: Assay, run: Run, scope: Scope, result: Result, files: list[Path]) -> None:
    """The scores come last, so that they never stand beside another run's objects."""
    *object_files, page_file, summary_file = files
    everything = Objects(
        lambda: chain([result.annotations], result.objects.batches()), run.provenance, None, run.inputs
    )
    with ThreadPoolExecutor(1) as pool:
        page = pool.submit(assay.page, run, scope, result)
        with written_whole(summary_file) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(result.summary)) + b"\n")
            summary_file.unlink(missing_ok=True)
            for path in object_files:
                run.write(everything, path, result.summary)
            settings = what_was_run(result["qpcell"])
            context = {"title": run.slide.name, "result": result, "settings": settings, "fields": []}
            write_page(page_file, [f"{assay.command}.html", "assay.html"], context | page.result(), overwrite=True)
