"""Would QuPath import this file?"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from qpcell.errors import InputError
from qpcell.objects.formats.geojson import importer, reader
from qpcell.objects.formats.geojson.findings import BAD_TYPE, Finding, Severity, refused
from qpcell.objects.formats.geojson.scanning import documents
from qpcell.objects.operations.problems import Problem, Problems, findings_in


@dataclass(frozen=True)
class Validation:
    verdict: Literal["accept", "reject", "empty"]
    """What QuPath 0.6 and later do. "empty" is no error and no objects."""
    objects: int
    """How many top-level objects QuPath would import."""
    problems: list[Problem]
    """The worst first."""

    def describe(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "objects": self.objects, "problems": [p.describe() for p in self.problems]}


def validate(path: str | os.PathLike[str]) -> Validation:
    """Say whether QuPath would import a file, and what it would refuse, skip or change. Nothing is written."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the name.")
    if not importer.opens(path):
        return Validation("empty", 0, [Problem(importer.NOT_OPENED)])
    problems, count, first = Problems(), 0, 1
    try:
        for document in documents(path):
            for batch in reader.batches(document, first):
                findings = [*batch.findings, *findings_in(batch, importer.outline_faults(batch.table))]
                # QuPath never looks inside what it skips.
                skipped = {each.feature for each in findings if each.fault.severity == Severity.SKIPPED}
                skipped -= {each.feature for each in findings if each.fault == BAD_TYPE}
                problems.add(f for f in findings if f.feature not in skipped or f.fault.severity == Severity.SKIPPED)
                is_top_level = ~batch.table.parents.any(axis=1)
                count += int((is_top_level & ~np.isin(batch.numbers, list(filter(None, skipped)))).sum())
                first = batch.next_number
            faults = list(importer.document_faults(path, document))
            if any(fault.severity == Severity.SKIPPED for fault in faults) and document.packing != "zip":
                problems, count = Problems(), 0
            problems.add(Finding(None, None, fault) for fault in faults)
    except InputError as error:
        problems.add([Finding(None, None, refused(str(error).removesuffix("."), "beyond repair"))])
    if any(fault.severity == Severity.REFUSED for fault in problems):
        return Validation("reject", 0, problems.worst_first())
    return Validation("accept" if count else "empty", count, problems.worst_first())
