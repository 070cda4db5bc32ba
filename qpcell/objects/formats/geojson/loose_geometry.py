"""Geometries as other writers give them, judged as QuPath's `ROITypeAdapters` judges them."""

import math
import sys
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np

from qpcell.objects.formats.drawings import UNIT_CIRCLE
from qpcell.objects.formats.geojson.features import COORDINATE_DEPTHS, Geometry, Plane
from qpcell.objects.formats.geojson.findings import Note, changed, refused
from qpcell.objects.formats.geojson.loose_values import as_number, as_plain_integer, as_text

NO_GEOMETRY = Geometry("", msgspec.Raw())  # type: ignore[arg-type]
_NAMES = {name.casefold(): name for name in (*COORDINATE_DEPTHS, "GeometryCollection")}
_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_PLAIN_POSITIONS = list[tuple[_Finite, _Finite]]


def is_geometry(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("type")).casefold() in _NAMES and "geometry" not in value


def tidy_geometry(value: Any, key: str, note: Note, *, needed: bool) -> Geometry:
    """Return a geometry whose coordinates are pairs of numbers at the right depth, or none at all.

    QuPath reads a geometry without a type as none, which stops the import only where one is `needed`.
    """
    if not isinstance(value, dict):
        note(refused(f'"{key}" is missing, null or not an object', "left out", unreadable=bool(value)))
        return NO_GEOMETRY
    if "type" not in value:
        fault = refused if needed else changed
        if _depth(value.get("coordinates")) < 2:
            note(fault(f'"{key}" has no type', "left out", unreadable=bool(value)))
            return NO_GEOMETRY
        note(fault(f'"{key}" has no type', "read as a polygon"))
        value = value | {"type": "Polygon" if _depth(value["coordinates"]) == 2 else "MultiPolygon"}
    try:
        name, coordinates = _shape(value, note)
    except ValueError as error:
        note(refused(f'"{key}" {error}', "left out", unreadable=True))
        return NO_GEOMETRY
    ellipse = as_text(value.get("isEllipse", False))
    if ellipse is None:
        note(refused('"isEllipse" is not true or false', "left out"))
    return Geometry(
        name,  # type: ignore[arg-type]
        msgspec.Raw(msgspec.json.encode(coordinates) if coordinates else b""),
        _plane(value.get("plane", {}), note),
        str(ellipse).lower() == "true",
    )


def circle(point: Geometry, radius: float) -> Geometry:
    ring = msgspec.json.decode(point.coordinates) + radius * np.vstack([UNIT_CIRCLE, UNIT_CIRCLE[:1]])
    return Geometry("Polygon", msgspec.Raw(msgspec.json.encode([ring.tolist()])), point.plane, is_ellipse=True)


def _shape(value: Any, note: Note) -> tuple[str, list[Any]]:
    if not is_geometry(value):
        raise ValueError("is not a point, line or polygon")
    name = _NAMES[value["type"].casefold()]
    if name != value["type"]:
        note(refused(f'QuPath does not know the geometry type "{value["type"]}"', f'written as "{name}"'))
    if name == "GeometryCollection":
        return _homogenized(value.get("geometries"), note)
    coordinates = value.get("coordinates")
    if not isinstance(coordinates, list):
        raise ValueError("has no coordinates")
    depth, wanted = _depth(coordinates), COORDINATE_DEPTHS[name]
    if depth not in (-1, wanted):
        note(refused(f"the coordinates are nested wrongly for a {name}", "nested again"))
        for _ in range(wanted - depth):
            coordinates = [coordinates]
        if depth == wanted + 1 and not name.startswith("Multi"):
            name = f"Multi{name}"
    return name, _positions(coordinates, COORDINATE_DEPTHS[name], note)


def _depth(coordinates: Any) -> int:
    """Return how many arrays surround the first position, or -1 if there is none."""
    depth = -1
    while isinstance(coordinates, list):
        if not coordinates:
            return -1
        depth, coordinates = depth + 1, coordinates[0]
    return depth


def _positions(value: Any, depth: int, note: Note) -> list[Any]:
    """Return the nested positions with two numbers each, leaving out whatever is empty."""
    if not isinstance(value, list):
        raise ValueError("has coordinates that are not nested arrays of numbers")
    if depth == 1:
        with suppress(msgspec.ValidationError):  # nearly every ring is in order, which msgspec checks in one call
            return msgspec.convert(value, _PLAIN_POSITIONS)
    if depth:
        return [kept for each in value if (kept := _positions(each, depth - 1, note))]
    if not value:
        note(refused("a position is empty", "left out"))
        return []
    numbers = [math.nan if each is None else as_number(each) for each in value[:3]]
    if len(numbers) < 2 or None in numbers or isinstance(value[0], list):
        raise ValueError("has a position that is not two or three numbers")
    if not all(map(math.isfinite, numbers[:2])):  # type: ignore[arg-type]
        note(refused("a coordinate is null, NaN or infinite", "vertex left out", unreadable=True))
        return []
    if None in value[:3]:
        note(refused("a third coordinate is null", "left out"))
    return numbers[:2]


def _homogenized(members: Any, note: Note) -> tuple[str, list[Any]]:
    """Keep a collection's polygons, or failing those its lines, or its points, as QuPath 0.5 did."""
    if not isinstance(members, list):
        raise ValueError("has no geometries")
    parts: dict[str, list[Any]] = {"Polygon": [], "LineString": [], "Point": []}
    for name, coordinates in (_shape(member, note) for member in members):
        if coordinates:
            parts[name.removeprefix("Multi")] += coordinates if name.startswith("Multi") else [coordinates]
    name, *dropped = [name for name, found in parts.items() if found] or ["Polygon"]
    note(refused("it is a GeometryCollection", f"kept only its {name}s" if dropped else f"joined its {name}s"))
    return (name, parts[name][0]) if len(parts[name]) == 1 else (f"Multi{name}", parts[name])


def _plane(value: Any, note: Note) -> Plane:
    given = value if isinstance(value, dict) else {}
    known = {key: number for key in "czt" if (number := as_plain_integer(given.get(key))) is not None}
    known = {key: number for key, number in known.items() if number >= 0 or key == "c"}
    if known.keys() != given.keys() or given is not value:
        note(refused('"plane" holds something other than c, and z and t from 0', "the rest left out"))
    return Plane(**known)
