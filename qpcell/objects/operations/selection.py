"""Keeping some objects."""

import logging
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.folders import file_for
from qpcell.objects.operations.measurements import MeasurementName
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.opening import SlideSource, paths_of

logger = logging.getLogger(__name__)

Names = str | Sequence[str]
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|==|!=|<|>|=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def filter(
    source: ObjectSource,
    *,
    classes: Names = (),
    not_classes: Names = (),
    types: Names = (),
    where: Names = (),
    regions: ObjectSource | None = None,
    region_class: Names = (),
    exclude_class: Names = (),
    slide: SlideSource | None = None,
) -> Objects:
    """Keep the objects that pass every test given.

    A class includes those derived from it. `where` holds conditions such as "Nucleus: Area µm^2 >= 20", which a
    missing or NaN value fails. An object is in a region if its centroid is inside or on the edge, in the same plane.
    """
    classes, not_classes, where = listed(classes), listed(not_classes), listed(where)
    try:
        wanted_types = [ObjectType.named(name) for name in listed(types)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    conditions = [_condition(text) for text in where]
    objects = read_objects(source, slide=slide)
    areas = regions_for(objects, regions, region_class, exclude_class, slide)

    def batches() -> Iterator[ObjectTable]:
        names = [MeasurementName(name) for name, _, _ in conditions]
        unmet = {*classes, *not_classes}
        for table in objects.batches():
            unmet -= {name for name in unmet if table.in_classes([name]).any()}
            keep = ~table.in_classes(not_classes)
            if classes:
                keep &= table.in_classes(classes)
            if wanted_types:
                keep &= np.isin(table.types, wanted_types)
            for name, (_, compare, limit) in zip(names, conditions, strict=True):
                values = name.values(table)
                keep &= compare(values, limit) & ~np.isnan(values)
            table = table if keep.all() else table[keep]
            if areas is not None:
                inside, table = located(table, areas)
                table = table[inside]
            yield table
        if len(objects):
            for name in names:
                name.check_found()
        for missing in sorted(unmet):
            logger.warning('No object has the class "%s". `qpcell objects summary` lists the classes.', missing)

    tests = {"classes": classes, "not_classes": not_classes, "types": listed(types), "where": where}
    step = objects.with_step("filter", **tests, regions=areas and areas.describe())
    return Objects(batches, step, sources=(*objects.sources, *(areas.sources if areas else ()), *paths_of(slide)))


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def regions_for(
    objects: Objects, source: ObjectSource | None, classes: Names, exclude_classes: Names, slide: SlideSource | None
) -> Regions | None:
    """Read the regions. A folder stands for its file with the name of the objects' slide."""
    if source is None:
        if classes or exclude_classes:
            raise UsageError(
                "--region-class and --exclude-class choose among --regions, which is missing. "
                "For the objects' own classes, `objects filter` has --class and --not-class."
            )
        return None
    source = file_for(source, objects.slide_name or "", *paths_of(slide), last=objects.sources)
    return Regions.read(
        read_objects(source, slide=slide), classes=listed(classes), exclude_classes=listed(exclude_classes)
    )


def located(table: ObjectTable, regions: Regions) -> tuple[NDArray[np.bool_], ObjectTable]:
    """Return which objects count as inside, and the table with the smallest region that holds each."""
    centroids = table.geometry.centroids()
    inside, codes = np.zeros(len(table), bool), np.full(len(table), -1, np.int32)
    for plane in set(map(tuple, table.planes[:, 1:].tolist())):
        rows = table.in_plane(*plane) & ~table.geometry.is_empty
        here, areas = regions.in_plane(*plane)
        inside[rows], found = areas.locate(centroids[rows])
        codes[rows] = np.append(here, -1)[found]
    return inside, replace(table, regions=regions.names, region_codes=codes)


def _condition(text: str) -> tuple[str, Any, float]:
    match = _CONDITION.fullmatch(text)
    if not match:
        raise UsageError(f'"{text}" is not a condition. Write it like "Nucleus: Area µm^2 >= 20.5".')
    return match[1].strip("\"'`"), _COMPARISONS[match[2]], float(match[3])
