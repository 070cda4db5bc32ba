"""Points from CSV and TSV: manual marks, QuPath's measurement exports and qpcell's own tables."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.classification import UNCLASSIFIED, Classification
from qpcell.objects.collection import Objects
from qpcell.objects.formats.spreadsheet import Rows, Sheet
from qpcell.objects.frames import CLASH_PREFIX, NUMBER_COLUMNS, TEXT_COLUMNS
from qpcell.objects.geometry import Geometries
from qpcell.objects.ids import ids_from_text
from qpcell.objects.table import ABSENT, Extras, ObjectTable, ObjectType, coded
from qpcell.objects.validity import MAX_COORDINATE_PX
from qpcell.slides.locations import slide_name
from qpcell.slides.opening import SlideSource, open_slide

logger = logging.getLogger(__name__)

_WORDS = "(centroid|cent(?:er|re)|locationcenter|position|pos|coord(?:inate)?|)"
_X_COLUMN = re.compile(f"{_WORDS}(x){_WORDS}(?:in)?(px|pixels?|um|microns?|micromet(?:er|re)s?|)")
_OTHER_PAIRS = {"centroid1": "centroid0", "axis1": "axis0"}
"""scikit-image and napari number their axes, rows first."""

_OTHER_NAMES = {
    "slide": ("image", "slide name", "image name"),
    "id": ("object id",),
    "class": ("classification", "class name", "cell type", "phenotype", "category", "label"),
}
_NOT_MEASUREMENTS = {"", "parent", "roi", "rater", "index", "color"}


@dataclass(frozen=True)
class _Coordinates:
    x: str
    y: str
    in_um: bool


@dataclass(frozen=True)
class _Layout:
    """Which column holds what."""

    x: int
    y: int
    texts: dict[str, int]
    """By the names in `TEXT_COLUMNS`."""
    others: list[int]
    in_um: bool = False
    z_and_t: tuple[int, ...] = ()
    """Only in qpcell's own tables, as z may be a distance in others."""

    @property
    def is_own(self) -> bool:
        return bool(self.z_and_t)


def read(path: Path, slide: SlideSource | None) -> Objects:
    sheet = Sheet(path, lambda keys: bool(_coordinates(keys)), 'columns named "x" and "y", in pixels')
    layout = _layout(sheet)
    wants_names = "slide" in layout.texts and (layout.is_own or slide is not None)
    names = sheet.distinct(layout.texts["slide"]) if wants_names else set()
    pixel_size = wanted = None
    if slide is not None:
        with open_slide(slide) as opened:
            pixel_size, wanted = opened.pixel_size_xy_um, _spellings(path, names, opened.name)
    provenance: dict[str, Any] = {"slide": {"name": min(names)}} if layout.is_own and len(names) == 1 else {}
    if layout.in_um and pixel_size is None:
        provenance["in_um"] = True
        provenance["unplaced"] = (
            f'{path} has "{sheet.names[layout.x]}" in µm, which needs a pixel size. '
            "Name a slide that has one with --slide, or add columns x and y in pixels."
        )
    scale = pixel_size if layout.in_um and pixel_size else (1, 1)

    def batches() -> Iterator[ObjectTable]:
        unreadable: set[int] = set()
        for rows in sheet.blocks():
            texts = {role: rows.texts(at) for role, at in layout.texts.items()}
            table = _table(_points(rows, layout, scale), texts, _measurements(rows, layout.others, unreadable))
            for axis, column in enumerate(layout.z_and_t, 1):
                table.planes[:, axis] = _bounded(rows, column, rows.numbers(column), 2**31)
            yield table if wanted is None else table[np.array([each in wanted for each in texts["slide"]])]

    return Objects(batches, provenance)


def _layout(sheet: Sheet) -> _Layout:
    own = [*TEXT_COLUMNS, *NUMBER_COLUMNS]
    if sheet.names[: len(own)] == own:
        x, y, z, t = map(own.index, NUMBER_COLUMNS)
        texts = {name: at for at, name in enumerate(TEXT_COLUMNS)}
        return _Layout(x, y, texts, list(range(len(own), len(sheet.names))), z_and_t=(z, t))
    found = {role: sheet.find(role, *_OTHER_NAMES.get(role, ())) for role in TEXT_COLUMNS}
    texts = {role: at for role, at in found.items() if at is not None}
    if "class" in texts and sheet.keys[texts["class"]] == "label":
        # A "label" that counts the rows is the object's number, as in scikit-image.
        labels = sheet.rows(1000).texts(texts["class"])
        if len(set(labels)) == len(labels) > 3 and all(map(str.isdecimal, labels)):
            del texts["class"]
    pairs = _coordinates(sheet.keys)
    taken = _NOT_MEASUREMENTS | {key for pair in pairs for key in (pair.x, pair.y)}
    others = [at for at, key in enumerate(sheet.keys) if key not in taken and at not in texts.values()]
    return _Layout(sheet.find(pairs[0].x) or 0, sheet.find(pairs[0].y) or 0, texts, others, pairs[0].in_um)


def _points(rows: Rows, layout: _Layout, scale: tuple[float, float]) -> Geometries:
    # In qpcell's own tables, an object with no outline has NaN for a centroid.
    blank = np.nan if layout.is_own else None
    axes = (_bounded(rows, at, rows.numbers(at, blank=blank), MAX_COORDINATE_PX) for at in (layout.x, layout.y))
    xy = np.column_stack(list(axes)) / scale
    points, missing = Geometries.from_points(xy), np.flatnonzero(np.isnan(xy).any(axis=1))
    return points.with_rows(missing, Geometries.missing(len(missing))) if len(missing) else points


def _bounded(rows: Rows, column: int, values: NDArray[np.float64], limit: float) -> NDArray[np.float64]:
    for row in np.flatnonzero(np.abs(values) >= limit)[:1]:
        raise rows.error(row, column, "is not a position on a slide. Correct it or remove the row")
    return values


def _coordinates(keys: list[str]) -> list[_Coordinates]:
    """Return the pairs of columns that hold a position: those said to be in pixels first, and those in µm last."""
    ranked = []
    for key in keys:
        if (match := _X_COLUMN.fullmatch(key)) and (y := f"{match[1]}y{key[match.end(2) :]}") in keys:
            rank = 0 if match[4].startswith("p") else 2 if match[4] else 1
            ranked.append((rank, _Coordinates(key, y, rank == 2)))
        elif _OTHER_PAIRS.get(key) in keys and f"{key[:-1]}2" not in keys:
            ranked.append((1, _Coordinates(key, _OTHER_PAIRS[key], False)))
    return [pair for _, pair in sorted(ranked, key=lambda each: each[0])]


def _spellings(path: Path, listed: set[str], name: str) -> set[str] | None:
    """If the sheet covers several slides, return how it spells this one."""
    if len(listed) < 2:
        return None
    if own := {each for each in listed if name.casefold() in (each.casefold(), slide_name(each).casefold())}:
        return own
    raise InputError(f"{path} has points of {len(listed)} slides, and none is named {name}. Check the names.")


def _measurements(rows: Rows, columns: list[int], unreadable: set[int]) -> dict[str, NDArray[np.float64]]:
    found = {}
    for column in columns:
        if column not in unreadable and rows.starts_with_number(column):
            try:
                found[rows.sheet.names[column].removeprefix(CLASH_PREFIX)] = rows.numbers(column, blank=float(ABSENT))
            except InputError as error:
                # A column of notes may start with a number, and must not cost the points.
                unreadable.add(column)
                logger.warning("%s The column is not read as a measurement.", error)
    return found


def _table(points: Geometries, texts: dict[str, list[str]], measurements: dict[str, Any]) -> ObjectTable:
    def codes(role: str) -> tuple[tuple[str, ...], NDArray[np.int32]]:
        return coded(texts[role]) if role in texts else (("",), np.zeros(len(points), np.int32))

    class_names, class_codes = codes("class")
    parsed = (
        None if name.casefold() == UNCLASSIFIED.casefold() else Classification.parse(name) for name in class_names
    )
    classes, recoded = coded(parsed)
    type_names, type_codes = codes("object_type")
    # A point has no nucleus or boundary, so a cell's row becomes a detection.
    types = [ObjectType.ANNOTATION if "annotation" in name.lower() else ObjectType.DETECTION for name in type_names]
    region_names, region_codes = codes("region")
    regions, region_recoded = coded(name or None for name in region_names)
    return ObjectTable.of(
        points,
        object_type=np.take(types, type_codes),
        ids=ids_from_text(texts["id"]) if "id" in texts else 0,
        parents=ids_from_text(texts["parent_id"]) if "parent_id" in texts else 0,
        classes=classes,
        class_codes=recoded[class_codes],
        regions=regions,
        region_codes=region_recoded[region_codes],
        measurements=measurements,
        extras=[Extras(name=name) if name else None for name in texts.get("name", ())],
    )
