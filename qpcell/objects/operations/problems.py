"""What `validate` and `repair` report: each fault once, with the features that have it."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from qpcell.objects.formats.geojson import reader
from qpcell.objects.formats.geojson.findings import Fault, Finding
from qpcell.objects.ids import ids_to_text

_IDS_KEPT = 100


@dataclass
class Problem:
    """One fault, and the features that have it."""

    fault: Fault
    features: array = field(default_factory=lambda: array("q"))
    """Counted from 1 through the file; a child has its parent's number. Empty for a fault of the whole file."""
    ids: list[str | None] = field(default_factory=list)
    """Of the first hundred features."""

    def describe(self) -> dict[str, Any]:
        return {
            "effect": self.fault.severity.name.lower(),
            "problem": self.fault.problem,
            "repair": self.fault.repair,
            "features": self.features.tolist(),
            "ids": self.ids,
        }


class Problems(dict[Fault, Problem]):
    def add(self, findings: Iterable[Finding]) -> None:
        for number, id, fault in sorted(findings, key=lambda finding: finding.feature or 0):
            if fault not in self:
                self[fault] = Problem(fault)
            problem = self[fault]
            if number is not None and number not in problem.features[-1:]:
                problem.features.append(number)
                problem.ids += [id] * (len(problem.ids) < _IDS_KEPT)

    def worst_first(self) -> list[Problem]:
        return sorted(self.values(), key=lambda problem: -problem.fault.severity)


def findings_in(batch: reader.Batch, faults: Iterable[tuple[int, Fault]]) -> list[Finding]:
    """Give the faults of a batch's rows the numbers and ids of their features."""
    found = list(faults)
    ids = ids_to_text(batch.table.ids[[row for row, _ in found]])
    return [
        Finding(batch.numbers[row], id.decode() or None, fault) for (row, fault), id in zip(found, ids, strict=True)
    ]
