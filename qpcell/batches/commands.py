"""The commands that a batch can run, all in the form of an assay: `command(slide, output, **options)`."""

import gc
import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, get_args, get_origin, get_type_hints

import numpy as np
import shapely

import qpcell
from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import WRITERS, format_of, suffix_of
from qpcell.objects.outputs import check_output
from qpcell.objects.regions import Regions
from qpcell.pipeline.detection import detect
from qpcell.pipeline.options import Options, Settings, several
from qpcell.report.overlay import check_picture_path
from qpcell.report.overlay import overlay as draw_overlay
from qpcell.slides.locations import Location
from qpcell.slides.opening import open_slide

_WORTH_COLLECTING_S = 1


@dataclass(frozen=True)
class Answer:
    """What a batch keeps of a command's result."""

    headline: str
    rows: list[dict[str, Any]]
    files: tuple[Path, ...]


def answer(command: str, slide: Location, output: Path, options: dict[str, Any]) -> Answer:
    start = time.monotonic()
    result = _function(command)(slide, output, **options)
    kept = Answer(result.headline, result.rows, tuple(result.files))
    del result
    if command != "detect" and time.monotonic() - start > _WORTH_COLLECTING_S:
        gc.collect()  # rendering a page leaves cycles, which hold the slide's overview and caches
    return kept


def option_types(command: str) -> dict[str, Any]:
    """Return the annotation of each option that a command takes."""
    function = _function(command)
    types, hints = {}, get_type_hints(function)
    for name, parameter in list(inspect.signature(function).parameters.items())[2:]:
        hint = hints.get(name, str)
        if parameter.kind is not parameter.VAR_KEYWORD:
            types[name] = hint
        else:
            types = get_type_hints(get_args(hint)[0] if get_origin(hint) is Unpack else Options) | types
    return types


def kinds_in(hint: Any) -> set[Any]:
    """Return the types that an annotation allows, without their parameters."""
    return {get_origin(each) or each for each in (hint, *get_args(hint))}


def file_suffix(output: Path) -> str | None:
    """Return the suffix by which the output of `detect` names one file, or None for a folder."""
    known = (suffix for _, each in WRITERS.values() for suffix in each if output.name.lower().endswith(suffix))
    return None if output.is_dir() else next(known, None)


def _function(command: str) -> Callable[..., Any]:
    function = _detect if command == "detect" else getattr(qpcell, command, None)
    if not inspect.isfunction(function) or list(inspect.signature(function).parameters)[:2] != ["slide", "output"]:
        raise UsageError(f'A batch cannot run "{command}". Name detect or an assay, such as ihc.')
    return function


def _detect(
    slide: Location,
    output: Path,
    formats: str | Sequence[str] = (),
    overlay: Path | None = None,
    **options: Unpack[Options],
) -> Answer:
    settings, suffixes = Settings(options), [suffix_of(each) for each in dict.fromkeys(several(formats))]
    with open_slide(slide, **settings.opening) as image:
        image.name = settings.name or image.name
        if suffix := file_suffix(output):
            others = (each for each in suffixes if each != suffix_of(format_of(output)))
            paths = [output, *(output.with_name(output.name[: -len(suffix)] + each) for each in others)]
        else:
            paths = [output / f"{image.name}{each}" for each in suffixes or [".geojson"]]
        if overlay:
            check_picture_path(Path(overlay), [*filter(None, [image.path])])
            check_output(Path(overlay), (), overwrite=settings.overwrite)
        cells = detect(image, paths, **options | {"series": None})
        if overlay:
            draw_overlay(image, cells, overlay)
        rows: list[dict[str, Any]] = [{"cells": len(cells)}]
        if not suffix and (regions := settings.regions_on(image)):
            rows += _region_rows(cells, regions)
    headline = f"{len(cells):,} {'cells' if settings.expansion_um else 'nuclei'}"
    return Answer(headline, rows, (*paths, *([Path(overlay)] if overlay else ())))


def _region_rows(cells: Objects, regions: Regions) -> list[dict[str, Any]]:
    """Where regions overlap, each counts the cell."""
    counts = np.zeros(len(regions.shapes), int)
    for table in cells.batches():
        holders, _ = shapely.STRtree(shapely.points(table.geometry.centroids())).query(regions.shapes, "intersects")
        counts += np.bincount(holders, minlength=len(counts))
    return [{"region": name, "cells": count} for name, count in zip(regions.names, counts.tolist(), strict=True)]
