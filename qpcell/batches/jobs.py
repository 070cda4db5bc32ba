"""From what the user named to a list of slides, each with its options and a name that no other has."""

import os
import re
import secrets
import zlib
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from qpcell.batches.commands import kinds_in, option_types
from qpcell.detectors.catalogue import MODELS_FOLDER, load_model, parse_model
from qpcell.errors import InputError, QpcellError, UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.folders import file_for, is_folder_of_objects
from qpcell.pipeline.ids import run_key
from qpcell.pipeline.options import NOT_IN_FILE_NAMES, Options, Settings
from qpcell.pipeline.stamps import slide_stamp, stamp
from qpcell.slides.folders import files_of, find_slides, mirax_file
from qpcell.slides.locations import Location, explain, file_name, is_url, slide_name
from qpcell.slides.slide import Slide
from qpcell.stains.deconvolution import Stains
from qpcell.stalls import in_time
from qpcell.version import __version__

_NOT_DECISIVE = {"workers", "scheduler", "device", "overwrite", "progress"}
_FACTS_OF_ONE_SAMPLE = {"ihc", "recount"}
# A file this small has too few tiles to keep the cores busy, so several run side by side.
_SMALL_BYTES = 4e6
_MODEL_END_BYTES = 1 << 17
_RESERVED_NAMES = ("summary", "index")


@dataclass(frozen=True)
class Job:
    command: str
    slide: Location
    options: dict[str, Any]
    types: dict[str, Any]
    """The annotation of each of the command's options."""
    has_own_options: bool
    """Whether a sheet gave some, so that a wrong one is this slide's fault alone."""
    source: str
    """Stands for where the slide is, without giving that away."""
    error: QpcellError | None = None
    """What went wrong before the slide could be opened."""
    name: str = ""
    stamp: str = ""
    """Of the slide's files. This and the rest are filled in by `examined`."""
    key: str = ""
    """Condenses all that decides the result."""
    is_there: bool = False
    is_small: bool = False

    def _examined(self) -> "Job":
        if self.error:
            return self
        slide, given = self.slide, {name: value for name, value in self.options.items() if name not in _NOT_DECISIVE}
        files = self.source if is_url(slide) else slide_stamp(Path(slide))
        options = {name: self._decisive(name, value) for name, value in sorted(given.items())}
        return replace(
            self,
            stamp=files,
            key=run_key(ascii([__version__, _bundled_models(), self.command, files, options])).hex(),
            is_there=is_url(slide) or os.path.lexists(slide),
            is_small=os.path.isfile(slide) and Path(slide).stat().st_size < _SMALL_BYTES,  # noqa: PTH113
        )

    def _decisive(self, option: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._decisive(option, each) for each in value]
        if isinstance(value, int | float):
            return float(value)
        if isinstance(value, dict):
            return {name: self._decisive(option, each) for name, each in value.items()}
        if not isinstance(value, str | os.PathLike):
            # Objects in memory cannot be compared with those of an earlier run.
            return value if value is None or isinstance(value, Stains) else secrets.token_hex()
        texts = [os.fspath(value)]
        with suppress(QpcellError, OSError):  # the run itself will say what is wrong
            if option == "model" and isinstance(value, str):
                texts = [member.name for member in parse_model(value).members]
            if Slide in kinds_in(self.types[option]) and not is_url(value):
                return slide_stamp(Path(value))
            if Objects in kinds_in(self.types[option]):
                return stamp(files_of(file_for(Path(value), self.name, Path(self.slide))))
        files = [Path(text) for text in filter(os.path.isfile, texts)]
        networks = [path for path in files if path.suffix.lower() == ".onnx"]
        files += [beside for path in networks for beside in (path.with_suffix(".json"), Path(f"{path}.data"))]
        return stamp(files), None if os.path.isfile(value) else value  # noqa: PTH113 (it takes any text calmly)


def examined(jobs: list[Job]) -> list[Job]:
    """Look at each job's files, without opening its slide. After this, only the process that runs it touches them."""
    return [
        replace(job, error=_failure(job.slide, error)) if (error := future.exception()) else future.result()
        for job, future in zip(jobs, in_time(job._examined for job in jobs), strict=True)
    ]


def plan_jobs(
    command: str, inputs: Iterable[Location], options: dict[str, Any], results: Container[str] = ()
) -> list[Job]:
    """Expand sheets, folders and patterns, and refuse options that are wrong for every slide.

    `results` are the real paths of the results folder and its files, which a pattern may match in a second run.
    """
    types = option_types(command)
    if unknown := options.keys() - types.keys():
        raise UsageError(f'There is no option "{min(unknown)}". See help(qpcell.{command}).')
    options = {name: value for name, value in options.items() if value is not None and not _is_empty(value)}
    entries: list[tuple[Location, dict[str, Any]]] = []
    for location in inputs:
        if not is_url(location) and Path(location).suffix.lower() in (".csv", ".tsv"):
            from qpcell.batches.sheet import read_sheet

            entries += [] if os.path.realpath(location) in results else read_sheet(Path(location), types)
        else:
            entries.append((location, {}))
    found: dict[Any, Job] = {}
    for (entry, own), future in zip(entries, in_time(partial(_places, entry) for entry, _ in entries), strict=True):
        error = future.exception()
        if isinstance(error, QpcellError) and len(entries) == 1:
            raise error
        for slide, place in [(entry, os.path.abspath(entry))] if error else future.result():  # noqa: PTH100
            if place not in results:
                source, failure = run_key(ascii(place)).hex(), _failure(slide, error) if error else None
                found.setdefault(
                    (source, repr(own)), Job(command, slide, options | own, types, bool(own), source, failure)
                )
    jobs = list(found.values())
    if entries and not jobs:
        raise InputError("All that was named is the results folder, or results in it. Name the slides.")

    if plain := [job for job in jobs if not job.has_own_options]:
        shared: Any = {name: value for name, value in plain[0].options.items() if name in Options.__optional_keys__}
        if (model := Settings(shared).model) and len(plain) > 1:
            load_model(model, "cpu")  # one that cannot be used is one error, not one for each slide
    for option, value in options.items():
        is_folder = isinstance(value, str | os.PathLike) and is_folder_of_objects(Path(value))
        is_shared = value is not False and sum(job.options[option] is value for job in jobs) > 1
        if is_shared and option in _FACTS_OF_ONE_SAMPLE:
            raise UsageError(f"One {option} value cannot serve several slides. Give it as a column of a batch sheet.")
        if is_shared and Objects in kinds_in(types[option]) and not is_folder:
            raise UsageError(
                f"One file of {option} cannot serve several slides. Give a folder with NAME.geojson for each."
            )
    if len(jobs) > 1 and "overlay" in options:
        raise UsageError("--overlay draws one slide. Run the slides one by one, or leave it out.")
    return [replace(job, name=name) for job, name in zip(jobs, _distinct_names(jobs), strict=True)]


def _places(entry: Location) -> list[tuple[Location, str]]:
    """Return an entry's slides, and where each really is. A signed URL's query changes from day to day."""
    return [
        (slide, str(slide).partition("?")[0] if is_url(slide) else os.path.realpath(mirax_file(Path(slide)) or slide))
        for slide in find_slides([entry])
    ]


def _failure(slide: Location, error: BaseException) -> QpcellError:
    return InputError(f"Cannot use {file_name(slide)}. {explain(error)}.")


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _distinct_names(jobs: list[Job]) -> list[str]:
    """Names that clash get their folder, then their suffix, and at last a number. Case does not tell them apart."""
    given = Counter(job.options["name"].casefold() for job in jobs if "name" in job.options)
    given.update(_RESERVED_NAMES)
    if repeated := [name for name, count in given.items() if count > 1]:
        raise UsageError(f'The name "{repeated[0]}" is taken. Give each slide a name of its own.')
    choices = [[job.options["name"]] * 3 if "name" in job.options else _names_for(job.slide) for job in jobs]
    counts = [Counter(each[level].casefold() for each in choices) for level in range(3)]
    names, taken = [], {*given}
    for job, own in zip(jobs, choices, strict=True):
        unique = (name for level, name in enumerate(own) if counts[level][name.casefold()] == 1)
        numbered = (f"{own[0]}_{number}" for number in range(1, len(jobs) + 2))
        free = (name for group in (unique, numbered) for name in group if name.casefold() not in taken)
        names.append(job.options.get("name") or next(free))
        taken.add(names[-1].casefold())
    return names


def _names_for(slide: Location) -> list[str]:
    name = slide_name(slide)
    parent = file_name(re.sub(r"/[^/]*/?$", "", str(slide).partition("?")[0]) if is_url(slide) else Path(slide).parent)
    longer = f"{parent}_{name}", file_name(slide).replace(".", "_")
    return [name, *(NOT_IN_FILE_NAMES.sub("_", each)[-200:] for each in longer)]


@cache
def _bundled_models() -> list[int]:
    """Not their times, which installing an extra changes. A file ends with weights and its card."""
    checksums = []
    for path in sorted(MODELS_FOLDER.rglob("*.onnx")):
        with path.open("rb") as file:
            start = file.seek(max(0, path.stat().st_size - _MODEL_END_BYTES))
            checksums += [start, zlib.crc32(file.read())]
    return checksums
