"""Running one command on many slides."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from qpcell.batches.commands import Answer, answer, file_suffix
from qpcell.batches.jobs import Job, examined, plan_jobs
from qpcell.batches.records import Record, ResultsFolder
from qpcell.destination import locked
from qpcell.errors import InputError, OutputError, QpcellError, UsageError
from qpcell.pipeline.options import PathLike, several
from qpcell.pipeline.processes import CrashError, Processes, report_progress
from qpcell.pipeline.progress import Progress, no_progress
from qpcell.pipeline.stamps import stamp
from qpcell.pipeline.store import discard_unfinished
from qpcell.pipeline.workers import default_workers, in_order
from qpcell.slides.locations import Location, explain, file_name, slide_name

Display = Callable[[str], AbstractContextManager[Progress]]
"""Shows the progress of the slide of that name."""

_LEAST_SMALL_PER_PROCESS = 8
_SUMMARY_INTERVAL_S = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one slide. `error` is None if it succeeded."""

    name: str
    seconds: float
    headline: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Its values in summary.csv: the slide's first, then its regions'."""
    files: tuple[Path, ...] = ()
    error: QpcellError | None = None
    skipped: bool = False
    """Whether an earlier run had finished it."""


def batch(
    slides: Location | Iterable[Location], output: PathLike, command: str = "detect", **options: Any
) -> list[Outcome]:
    """Run `detect` or an assay on slides, folders, patterns or CSV sheets, and return an outcome for each slide.

    The folder `output` gets each slide's files, summary.csv and index.html. A slide that fails, crashes or hangs
    has its `error` set and does not stop the rest. The same call again does only what is left to do.
    `options` are the command's own.
    """
    progress = options.pop("progress", None) or no_progress
    return list(each_outcome(several(slides), Path(output), command, lambda _: nullcontext(progress), options))


def each_outcome(
    slides: Iterable[Location], output: Path, command: str, display: Display, options: dict[str, Any]
) -> Generator[Outcome, None, None]:
    """Yield each slide's outcome, in order, as soon as it is known."""
    if command == "detect" and file_suffix(output):
        jobs = plan_jobs(command, slides, options)
        if len(jobs) > 1:
            raise UsageError(f"{len(jobs)} slides cannot share the file {output}. Give -o a folder.")
        for job in jobs:
            yield _attempt(job, output, display, None, is_first=True)
        return

    folder = ResultsFolder(output, command, overwrite=bool(options.get("overwrite")))
    jobs = examined(plan_jobs(command, slides, options, folder.real_paths()))
    folder.check(jobs)
    yield from _Batch(jobs, folder, display, options).outcomes()


class _Batch:
    def __init__(self, jobs: list[Job], folder: ResultsFolder, display: Display, options: dict[str, Any]) -> None:
        self._jobs, self._folder, self._display = jobs, folder, display
        self._workers: int = options.get("workers") or default_workers()
        # One slide has no others to protect, and a Dask client cannot leave its process.
        self._isolated = len(jobs) > 1 and isinstance(options.get("scheduler") or "", str)
        self._records = {
            job.name: folder.finished(job) or Record(name=job.name, command=job.command, status="not run")
            for job in jobs
        }

    def outcomes(self) -> Iterator[Outcome]:
        """The summary is kept up to date, so that a killed batch never looks complete."""
        write_summary = partial(self._folder.write_summary, self._records.values())
        sizes: list[int] = []
        if len(self._jobs) > 1:
            write_summary()
        written = time.monotonic()
        try:
            with closing(self._each()) as outcomes:
                for outcome in outcomes:
                    yield outcome
                    if outcome.files and not outcome.skipped:
                        self._warn_of_space(sizes, outcome)
                    if time.monotonic() - written > _SUMMARY_INTERVAL_S:
                        with suppress(OutputError):  # it is open in Excel, perhaps; the last attempt will say
                            write_summary()
                        written = time.monotonic()
        except KeyboardInterrupt:
            with suppress(OutputError):
                write_summary()
            raise
        write_summary()

    def _each(self) -> Generator[Outcome, None, None]:
        with Processes() if self._isolated else nullcontext() as processes:
            for small, group in groupby(self._jobs, lambda job: job.is_small):
                jobs = list(group)
                lanes = min(self._workers, len(jobs) // _LEAST_SMALL_PER_PROCESS) if small and processes else 1
                if lanes > 1:
                    with Processes() as more:  # these end with the group, and leave their memory to large slides
                        yield from in_order(partial(self._outcome, _unshown, more, workers=1), jobs, lanes)
                else:
                    yield from map(partial(self._outcome, self._display, processes), jobs)

    def _outcome(self, display: Display, processes: Processes | None, job: Job, **changes: Any) -> Outcome:
        folder = self._folder
        with locked(folder.record_file(job.name)):
            if record := folder.finished(job):
                self._records[job.name] = record
                files = tuple(folder.path / name for name in record.files)
                discard_unfinished(files[0])
                return Outcome(job.name, 0, record.headline, record.rows, files, skipped=True)
            old = folder.record(job.name)
            if old and (clash := folder.clash(job, old)):  # another run has taken the name since this one began
                self._records[job.name] = old
                return Outcome(job.name, 0, error=clash)
            is_first = all(each.status != "done" for each in self._records.values())
            outcome = _attempt(job, folder.path, display, processes, is_first, keep_tiles=True, **changes)
            made = {os.path.relpath(path, folder.path): stamp([path]) for path in outcome.files}
            left = {name: each for name, each in (old.files if old else {}).items() if (folder.path / name).exists()}
            note = ""
            if stale := [name for name in left if name not in made]:
                note = f"Left from an earlier run, and perhaps out of date: {', '.join(stale)}."
                logger.warning("%s: %s", job.name, note)
            self._records[job.name] = record = Record(
                name=job.name,
                command=job.command,
                status="failed" if outcome.error else "done",
                source=job.source,
                stamp=job.stamp,
                key=job.key,
                headline=outcome.headline,
                rows=outcome.rows,
                files=made or left,
                error=f"{_without_folders(outcome.error, job, folder.path)} {note}".strip() if outcome.error else "",
            )
            # A mistyped name, or a drive that is not plugged in, says nothing about the folder's results.
            if job.is_there or not outcome.error:
                with suppress(OutputError) if outcome.error else nullcontext():
                    folder.save(record)
            if outcome.files:  # only now, or a kill just before the record would undo the whole slide
                discard_unfinished(outcome.files[0])
        return outcome

    def _warn_of_space(self, sizes: list[int], outcome: Outcome) -> None:
        """Each slide checks its own space. This warns, after the first few, of a night that will not fit."""
        if len(sizes) < 3:
            sizes.append(sum(path.stat().st_size for path in outcome.files))
            left = sum(record.status == "not run" for record in self._records.values())
            needed, free = left * sum(sizes) / len(sizes), shutil.disk_usage(self._folder.path).free
            if needed > free:
                logger.warning(
                    "The other %d slides may need %.1f GB, and %.1f GB is free. --format geojson.gz takes a third.",
                    *(left, needed / 1e9, free / 1e9),
                )


def _attempt(
    job: Job, output: Path, display: Display, processes: Processes | None, is_first: bool, **changes: Any
) -> Outcome:
    """`is_first` says that the options have yet to work for any slide, so that a complaint about them ends the run."""
    if job.error:
        return Outcome(job.name, 0, error=job.error)
    start = time.perf_counter()
    options = job.options | changes | ({} if job.name == slide_name(job.slide) else {"name": job.name})
    try:
        with display(job.name) as progress:
            options["progress"] = report_progress if processes else progress
            work: Callable[[], Answer] = partial(answer, job.command, job.slide, output, options)
            result = processes.call(work, progress) if processes else work()
    except CrashError as error:
        failure: QpcellError = InputError(f"Cannot finish {file_name(job.slide)}. {error}")
    except QpcellError as error:
        if isinstance(error, UsageError) and not job.has_own_options and is_first:
            raise
        failure = error
    except Exception as error:
        if processes is None and not isinstance(error, MemoryError):
            raise
        failure = InputError(f"Cannot finish {file_name(job.slide)}: {explain(error)}.")
    else:
        return Outcome(job.name, time.perf_counter() - start, result.headline, result.rows, result.files)
    return Outcome(job.name, time.perf_counter() - start, error=failure)


def _unshown(name: str) -> AbstractContextManager[Progress]:
    return nullcontext(no_progress)


def _without_folders(error: QpcellError, job: Job, output: Path) -> str:
    """Results are passed on to others, so they hold no full paths."""
    paths = [Path(each) for each in (job.slide, output, *job.options.values()) if isinstance(each, str | os.PathLike)]
    folders = {str(each.parent) for path in paths for each in (path, path.absolute()) if len(each.parts) > 2}
    text = str(error)
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
    return text
