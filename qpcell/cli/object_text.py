"""The results of `qpcell objects` as lines for people."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qpcell.report.tables import Table, plural

if TYPE_CHECKING:
    from qpcell.objects.operations.problems import Problem
    from qpcell.objects.operations.repairing import Repair
    from qpcell.objects.operations.validation import Validation

_PLACES_SHOWN = 5


def summary_lines(path: Path, summary: dict[str, Any]) -> Iterator[str]:
    yield f"{path}: {plural(summary['objects'], 'object')}"
    if summary["bounds_px"]:
        yield "Bounds: x {0:g} to {2:g}, y {1:g} to {3:g} px".format(*summary["bounds_px"])
    for key in ("points", "holes"):
        if summary[key]:
            yield f"{key.capitalize()}: {summary[key]:,}"
    for heading in ("type", "class", "geometry"):
        rows = [[name, f"{count:,}"] for name, count in summary[f"by_{heading}"].items()]
        yield from _table([heading.capitalize(), "Count"], rows)
    rows = [
        [name, f"{each['count']:,}", *(f"{each[key]:.5g}" if each["count"] else "" for key in ("mean", "min", "max"))]
        for name, each in summary["measurements"].items()
    ]
    yield from _table(["Measurement", "Count", "Mean", "Min", "Max"], rows)


def validation_lines(path: Path, validation: "Validation") -> Iterator[str]:
    yield {
        "accept": f"QuPath would import {plural(validation.objects, 'object')} from {path}.",
        "empty": f"QuPath would import nothing from {path}, and show no error.",
        "reject": f"QuPath would refuse {path}.",
    }[validation.verdict]
    for problem in validation.problems:
        yield f"  {problem.fault.severity.name.capitalize()}: {problem.fault.problem}{_places(problem)}"
    if any(problem.features for problem in validation.problems):
        yield "To mend it: qpcell objects repair FILE -o OUT.geojson"


def repair_lines(path: Path, repair: "Repair") -> Iterator[str]:
    yield f"{plural(repair.objects, 'object')} -> {path}{'' if repair.problems else ' (nothing needed repair)'}"
    for problem in repair.problems:
        yield f"  {problem.fault.problem} -> {problem.fault.repair}{_places(problem)}"


def _places(problem: "Problem") -> str:
    if not problem.features:
        return ""
    shown = zip(problem.features[:_PLACES_SHOWN], problem.ids, strict=False)
    places = ", ".join(f"{number} ({id})" if id else str(number) for number, id in shown)
    more = len(problem.features) - _PLACES_SHOWN
    rest = f" and {more:,} more, which --json lists" if more > 0 else ""
    return f"\n    feature{'s' * (len(problem.features) > 1)} {places}{rest}"


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield from (line.rstrip() for line in str(Table("", header, rows)).splitlines())
