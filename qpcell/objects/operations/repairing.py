"""Making a file that QuPath imports."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from qpcell.errors import InputError, UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.geojson import importer, reader
from qpcell.objects.formats.geojson.findings import Finding, Severity, changed
from qpcell.objects.formats.geojson.scanning import documents
from qpcell.objects.formats.registry import format_of, reader_for
from qpcell.objects.geometry import Geometries
from qpcell.objects.operations.problems import Problem, Problems, findings_in
from qpcell.objects.reading import read_objects
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.objects.validity import importable
from qpcell.slides.opening import SlideSource, paths_of


@dataclass(frozen=True)
class Repair:
    objects: int
    """How many were written."""
    problems: list[Problem]

    def describe(self) -> dict[str, Any]:
        return {"objects": self.objects, "problems": [each.describe() for each in self.problems]}


def repair(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    slide: SlideSource | None = None,
    overwrite: bool = False,
) -> Repair:
    """Write a file that QuPath imports, and report each change. An object with no usable outline is left out.

    A file that is cut short is refused, because what could be saved of it would pass for the whole.
    """
    path = Path(source)
    if not format_of(Path(output)).startswith("geojson"):
        raise UsageError(f"QuPath could not import {output}. End the name with .geojson or .geojson.gz.")
    objects, problems = read_objects(path, slide=slide), Problems()

    def batches() -> Iterator[ObjectTable]:
        count = 0
        for batch in _as_found(path, objects, problems):
            table = _mended(batch, problems)
            count += len(table)
            yield table
        if not count and (causes := [fault.problem for fault in problems if fault.unreadable]):
            raise InputError(f"Nothing in {path} can be saved: {causes[0]}. Export it again as GeoJSON.")

    repaired = Objects(batches, objects.provenance, sources=(*objects.sources, *paths_of(slide)))
    repaired.write(output, overwrite=overwrite)
    return Repair(len(repaired), problems.worst_first())


def _as_found(path: Path, objects: Objects, problems: Problems) -> Iterator[reader.Batch]:
    first = 1
    if reader_for(path) is not reader:
        for table in objects.batches():
            yield reader.Batch(table, list(range(first, first + len(table))), [], 0)
            first += len(table)
        return
    for document in documents(path):
        for batch in reader.batches(document, first):
            yield batch
            first = batch.next_number
        reader.check_is_geojson(document)
        problems.add(Finding(None, None, fault) for fault in importer.document_faults(path, document))


def _mended(batch: reader.Batch, problems: Problems) -> ObjectTable:
    table = batch.table
    faults = set(importer.outline_faults(table))
    outlines = importable(table.geometry)
    nuclei = importable(table.nucleus or Geometries.missing(len(table)))
    usable = ~outlines.geometries.is_empty | (table.types == ObjectType.ROOT)
    explained = {row for row, fault in faults if fault.repair == "made valid"}
    for row in set(np.flatnonzero(outlines.repaired | nuclei.repaired).tolist()) - explained:
        faults.add((row, changed("an outline is invalid once closed and rounded to 0.01 px", "made valid")))
    faults -= {(row, fault) for row, fault in faults if not usable[row] and fault.severity == Severity.CHANGED}
    faults |= {
        (row, changed("it has no usable outline", "object left out")) for row in np.flatnonzero(~usable).tolist()
    }
    faults |= {(row, importer.no_area("nucleus")) for row in np.flatnonzero(nuclei.lost & usable).tolist()}
    problems.add([*batch.findings, *findings_in(batch, sorted(faults))])
    return replace(table, geometry=outlines.geometries, nucleus=nuclei.geometries)[usable]
