"""What an assay has to supply, and the one way in which all of them are run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from qpcell.destination import written_whole
from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import suffix_of
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.regions import file_named, is_folder_of_objects
from qpcell.pipeline.options import Options, PathLike, Settings, several
from qpcell.pipeline.run import Run, TileTask
from qpcell.slides.opening import SlideSource


@dataclass(frozen=True)
class Result:
    """An assay's answer for one slide."""

    summary: dict[str, Any]
    """What NAME.json holds."""
    objects: Objects
    """What NAME.geojson holds."""
    rows: list[dict[str, Any]]
    """This slide's rows of summary.csv: the slide first, then its regions."""
    headline: str
    """The result in one line."""
    files: tuple[Path, ...] = ()

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]


class Assay(ABC):
    """One slide's analysis, from before its first tile to its report. It may keep what it learns between steps."""

    command: ClassVar[str]
    defaults: ClassVar[Options] = {}
    """Where this assay's defaults differ from those of `detect`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the assay's own settings, for the provenance."""

    @abstractmethod
    def task(self, run: Run) -> TileTask:
        """Refuse an unsuitable slide, fix what holds for the whole of it, and return the work on one tile."""

    @abstractmethod
    def score(self, run: Run, found: Objects) -> Result:
        """Score what the tiles found."""

    @abstractmethod
    def rescore(self, run: Run, corrected: Objects) -> Result:
        """Score objects that a person has corrected, with no new detection."""

    @abstractmethod
    def report(self, run: Run, result: Result) -> str:
        """Return the HTML page."""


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
    suffixes = [*map(suffix_of, dict.fromkeys(several(formats) or ["geojson"])), ".html", ".json"]
    with Run.opened(assay.command, slide, Settings(assay.defaults, options)) as run:
        files = [folder / f"{run.slide.name}{suffix}" for suffix in suffixes] if folder else []
        corrected = None if objects is None else _corrected(objects, run)
        run.inputs += corrected.sources if corrected is not None else ()
        run.check_outputs(files)
        task = assay.task(run) if corrected is None else None
        run.provenance["settings"][assay.command] = assay.describe()
        if corrected is not None:
            result = assay.rescore(run, corrected)
        elif task is not None:
            result = assay.score(run, run.over_tiles(task, folder))
        result = replace(result, summary={"qpcell": run.provenance} | result.summary, files=tuple(files))
        result.objects.provenance = run.provenance
        if files:
            _write(result, assay.report(run, result), files)
    return result


def _corrected(objects: ObjectSource, run: Run) -> Objects:
    if isinstance(objects, str | Path) and is_folder_of_objects(Path(objects)):
        objects = file_named(Path(objects), run.slide.name)
    return read_objects(objects, slide=run.slide)


def _write(result: Result, page: str, files: list[Path]) -> None:
    """The scores come last, so that they never stand beside another run's objects."""
    *object_files, page_file, summary_file = files
    summary_file.unlink(missing_ok=True)
    for path in object_files:
        result.objects.write(path)
    with written_whole(page_file) as partial:
        partial.write_bytes(page.encode())
    with written_whole(summary_file) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(result.summary)) + b"\n")
