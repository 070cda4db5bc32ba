"""Several files as one, with each object in it once."""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.objects.validity import importable
from qpcell.slides.opening import SlideSource, paths_of

logger = logging.getLogger(__name__)

Keep = Literal["first", "last", "largest", "all"]
SAME_PLACE_PX = 0.5
"""Points and lines are duplicates if no part of either is further than this from the other."""
_AT_ONCE = 20_000


def merge(
    sources: ObjectSource | Sequence[ObjectSource],
    *,
    keep: Keep = "first",
    min_iou: float = 0.5,
    slide: SlideSource | None = None,
) -> Objects:
    """Join the objects of one slide, and of each set of duplicates keep the first, the last or the largest.

    Duplicates come from different files, unless only one is given. They lie in one plane, and either share an id and
    touch, or are of one kind and overlap by `min_iou` or more of their union. Cells and detections are one kind,
    compared by nucleus where there is one; other types are a kind for each class and name. Objects that remain with
    the same id are given new ones.
    """
    if keep not in get_args(Keep):
        raise UsageError(f'There is no rule "{keep}". Choose from: {", ".join(get_args(Keep))}.')
    if not 0 < min_iou <= 1:
        raise UsageError(f"The overlap is {min_iou}, but must be more than 0 and at most 1.")
    if isinstance(sources, str | os.PathLike | Objects):
        sources = [sources]
    if not sources:
        raise UsageError("There is nothing to merge. Give at least one file.")
    inputs = [read_objects(source, slide=slide) for source in sources]
    everything = Objects(lambda: (table for each in inputs for table in each.batches()))

    @cache
    def plan() -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
        shapes, kinds, ids, planes = _surveyed(everything)
        files = np.repeat(np.arange(len(inputs)), list(map(len, inputs))) if len(inputs) > 1 else np.arange(len(ids))
        kept = np.ones(len(ids), bool)
        if keep != "all":
            priority = {"first": -np.arange(len(ids)), "last": np.arange(len(ids)), "largest": shapely.area(shapes)}
            kept = _survivors(_duplicates(shapes, kinds, ids, planes, files, min_iou), priority[keep])
            logger.info("Removed %d duplicate(s).", len(kept) - kept.sum())
        ids[kept] = _distinct(ids[kept])
        return kept, ids

    def batches() -> Iterator[ObjectTable]:
        (kept, ids), start = plan(), 0
        for table in everything.batches():
            rows = slice(start, start + len(table))
            yield _with_ids(table, ids[rows])[kept[rows]]
            start = rows.stop

    slides = {each.slide_name: each.provenance["slide"] for each in inputs if "slide" in each.provenance}
    if len(slides) > 1:
        logger.warning("These objects come from different slides: %s.", ", ".join(map(str, slides)))
    step = {"operation": "merge", "keep": keep, "min_iou": min_iou, "inputs": [each.provenance for each in inputs]}
    provenance = ({"slide": slides.popitem()[1]} if len(slides) == 1 else {}) | {"steps": [step]}
    return Objects(batches, provenance, sources=[path for each in inputs for path in each.sources] + paths_of(slide))


def _surveyed(objects: Objects) -> tuple[NDArray[Any], ...]:
    """Return each object's valid shape, kind, id and (z, t)."""
    numbers: dict[tuple[Any, ...], int] = {}

    def columns(table: ObjectTable) -> tuple[NDArray[Any], ...]:
        kinds = np.full(len(table), -1)
        others = np.flatnonzero(~np.isin(table.types, [ObjectType.CELL, ObjectType.DETECTION]))
        keys = zip(table.types[others], table.class_names()[others], table.extra("name")[others], strict=True)
        kinds[others] = [numbers.setdefault(key, len(numbers)) for key in keys]
        shapes = importable(table.nuclei_or_outlines()).geometries.to_shapely()
        return shapes, kinds, table.ids, table.planes[:, 1:]

    found = [columns(ObjectTable.concat([])), *map(columns, objects.batches())]
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _duplicates(
    shapes: NDArray[np.object_],
    kinds: NDArray[Any],
    ids: NDArray[np.uint8],
    planes: NDArray[Any],
    files: NDArray[Any],
    min_iou: float,
) -> Iterator[tuple[int, int]]:
    tree, areas, bounds = shapely.STRtree(shapes), shapely.area(shapes), shapely.bounds(shapes)
    dimensions = shapely.get_dimensions(shapes)
    reach = bounds + np.array([-1, -1, 1, 1]) * SAME_PLACE_PX
    for start in range(0, len(shapes), _AT_ONCE):
        a, b = tree.query(shapely.box(*reach[start : start + _AT_ONCE].T))
        a += start
        a, b = np.array([a, b])[:, (files[a] < files[b]) & (planes[a] == planes[b]).all(axis=1)]
        same = (ids[a] == ids[b]).all(axis=1) & ids[a].any(axis=1)
        same[same] = shapely.dwithin(shapes[a[same]], shapes[b[same]], SAME_PLACE_PX)
        undecided = ~same & (kinds[a] == kinds[b])

        # Boxes rule out most neighbours before any outline is intersected.
        sides = np.minimum(bounds[a, 2:], bounds[b, 2:]) - np.maximum(bounds[a, :2], bounds[b, :2])
        smaller, larger = np.sort([areas[a], areas[b]], axis=0)
        needed = min_iou * (smaller + larger) / (1 + min_iou) * (1 - 1e-9)
        rows = undecided & (smaller > 0) & (np.minimum(sides.clip(0).prod(axis=1), smaller) >= needed)
        same[rows] = shapely.area(shapely.intersection(shapes[a[rows]], shapes[b[rows]])) >= needed[rows]
        rows = undecided & (larger == 0) & (dimensions[a] == dimensions[b])
        same[rows] = shapely.hausdorff_distance(shapes[a[rows]], shapes[b[rows]]) <= SAME_PLACE_PX
        yield from zip(a[same].tolist(), b[same].tolist(), strict=True)


def _survivors(pairs: Iterator[tuple[int, int]], priority: NDArray[Any]) -> NDArray[np.bool_]:
    """Drop an object only for one that stays, so that a chain of overlaps does not collapse into one."""
    ranks = np.argsort(np.argsort(-priority, kind="stable"))
    rank = ranks.tolist()
    kept = np.ones(len(priority), bool)
    for better, worse in sorted(sorted((rank[a], rank[b])) for a, b in pairs):
        if kept[better]:
            kept[worse] = False
    return kept[ranks]


def _with_ids(table: ObjectTable, ids: NDArray[np.uint8]) -> ObjectTable:
    """Children follow a parent whose id changes. The parent is the nearest earlier row with the id that they name."""
    parents = table.parents.copy()
    if parents.any() and not np.array_equal(ids, table.ids):
        latest: dict[bytes, NDArray[np.uint8]] = {}
        for row, (old, new) in enumerate(zip(table.ids, ids, strict=True)):
            parents[row] = latest.get(parents[row].tobytes(), parents[row])
            latest[old.tobytes()] = new
    return replace(table, ids=ids, parents=parents)


def _distinct(ids: NDArray[np.uint8]) -> NDArray[np.uint8]:
    repeated = np.count_nonzero(ids, axis=1) > 0
    repeated[np.unique(ids.view("V16"), return_index=True)[1]] = False
    for row in np.flatnonzero(repeated):
        ids[row] = list(uuid.uuid5(uuid.UUID(bytes=ids[row].tobytes()), str(row)).bytes)
    if repeated.any():
        logger.info("Gave new ids to %d object(s) that shared one.", repeated.sum())
    return ids
