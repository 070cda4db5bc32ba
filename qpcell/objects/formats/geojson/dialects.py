"""Putting other writers' features in QuPath's form, and noting what QuPath's importer would have made of them.

The verdicts follow `QuPathTypeAdapters` and `GsonTools` in QuPath 0.6 and 0.7.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from qpcell.objects.formats.geojson.features import (
    COORDINATE_DEPTHS,
    LEGACY_TYPES,
    OBJECT_TYPES,
    Properties,
    TidiedFeature,
)
from qpcell.objects.formats.geojson.findings import BAD_TYPE, Note, changed, refused, skipped
from qpcell.objects.formats.geojson.loose_geometry import NO_GEOMETRY, circle, is_geometry, tidy_geometry
from qpcell.objects.formats.geojson.loose_values import as_number, as_text, tidy_color, tidy_measurements
from qpcell.objects.ids import is_uuid
from qpcell.objects.table import ObjectType

_CLASS_KEYS = ("class", "class_name", "className", "label")
_SPELLINGS = {
    key.casefold(): key
    for key in (
        "geometry",
        "nucleusGeometry",
        "properties",
        "objectType",
        "classification",
        "measurements",
        *_CLASS_KEYS,
    )
}
_ANY_CASE_TYPES = {name.casefold(): each for name, each in OBJECT_TYPES.items()}
_MISSING: Any = object()


def tidy(value: Any, in_collection: bool, note: Note) -> Iterator[TidiedFeature]:
    """Yield the feature that a JSON value stands for, and then its descendants."""
    if not isinstance(value, dict):
        note(refused("it is not a JSON object", "left out"))
        return
    if not in_collection and as_text(value.get("type", "")) is None:
        note(BAD_TYPE)
    if isinstance(value.get("features"), list) and "geometry" not in value:
        if in_collection:
            note(refused("it is a collection inside a collection", "unpacked"))
        for each in value["features"]:
            yield from tidy(each, True, note)
    elif is_geometry(value) and ("coordinates" in value or "geometries" in value or not in_collection):
        if in_collection:
            note(refused("it is a geometry with no feature around it", "made an annotation"))
        elif value["type"] not in (*COORDINATE_DEPTHS, "GeometryCollection"):
            note(skipped(f'QuPath skips the type "{value["type"]}"', "made an annotation"))
        yield from _feature({"geometry": value}, "", note)
    elif in_collection or "geometry" in value or value.get("type") == "Feature":
        if not in_collection and as_text(value.get("type", "")) not in ("Feature", None):
            note(skipped('it lacks "type": "Feature", so QuPath skips it', "added"))
        features = list(_feature(value, "", note))
        if (respelt := _respelt(value)) is not None:
            # What QuPath makes of the feature has been noted from the keys as they stand.
            note(changed("QuPath ignores a key that is in other letter case", "spelt as QuPath does"))
            features = list(_feature(respelt, "", lambda _: None))
        yield from features
    else:
        note(skipped("it is neither a feature nor a geometry", "left out", unreadable=True))


def _respelt(value: dict[str, Any]) -> dict[str, Any] | None:
    """Return the feature with QuPath's spelling of its keys, if it has another."""

    def spelt(members: dict[str, Any]) -> dict[str, Any]:
        usual = {key: _SPELLINGS.get(key.casefold(), key) for key in members}
        return {key if usual[key] in members else usual[key]: each for key, each in members.items()}

    members = spelt(value)
    if isinstance(members.get("properties"), dict):
        members["properties"] = spelt(members["properties"])
    return None if members == value else members


def _feature(value: dict[str, Any], parent_id: str, note: Note) -> Iterator[TidiedFeature]:
    members = {key: each for key, each in value.items() if key not in ("type", "bbox")}
    given = members.pop("properties", {})
    if not isinstance(given, dict):
        note(refused('"properties" is not an object', "left out"))
    others = dict(given) if isinstance(given, dict) else {}

    foreign_id = members.get("id")
    own_id = _text(members, "id", note) or ""
    if "objectType" not in others and others.get("classification") is None:
        others["classification"] = _foreign_class(others, note)
    object_type = _object_type(others, own_id, note)
    if not is_uuid(own_id):
        own_id = others.pop("id") if is_uuid(str(others.get("id"))) else ""
    if own_id or not isinstance(foreign_id, str | int) or foreign_id in LEGACY_TYPES:
        foreign_id = None

    outline = members.pop("geometry", None)
    needed = object_type not in (ObjectType.CELL, ObjectType.TILE, ObjectType.ROOT)
    is_root = object_type == ObjectType.ROOT and outline == {}
    geometry = NO_GEOMETRY if is_root else tidy_geometry(outline, "geometry", note, needed=needed)
    if geometry.type == "Point" and geometry.coordinates and 0 < (as_number(others.get("radius")) or 0) < 1e9:
        note(changed("QuPath ignores the radius of a point", "made a circle"))
        geometry = circle(geometry, float(others.pop("radius")))
    if "nucleusGeometry" not in members and is_geometry(_unpacked(others.get("nucleusGeometry"))):
        note(changed('QuPath ignores "nucleusGeometry" inside "properties"', "moved beside the geometry"))
        members["nucleusGeometry"] = _unpacked(others.pop("nucleusGeometry"))
    nucleus = None
    if "nucleusGeometry" in members:
        nucleus = tidy_geometry(members.pop("nucleusGeometry"), "nucleusGeometry", note, needed=False)

    children_key = "childObjects" if "childObjects" in others else "children"
    children = others.pop(children_key) if isinstance(others.get(children_key), list) else []
    if children and not own_id:  # the children need something to point to
        own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, parent_id + json.dumps(outline)))

    yield TidiedFeature(
        type="Feature",
        geometry=geometry,
        properties=_properties(others, object_type, note),
        id=own_id,
        nucleus_geometry=nucleus,  # type: ignore[arg-type]
        parent_id=parent_id,
        foreign_id=foreign_id,
        foreign_members=members,
        foreign_properties=others,
    )
    for child in children:
        if isinstance(child, dict):
            yield from _feature(child, own_id, note)
        else:
            note(refused(f'"{children_key}" holds something that is not a feature', "left out"))


def _object_type(others: dict[str, Any], own_id: str, note: Note) -> ObjectType | None:
    key = next((key for key in ("objectType", "object_type", "type") if key in others), None)
    if key is None:
        return LEGACY_TYPES.get(own_id)
    # Other writers use "type" for their own ends, so it stays unless it names an object type.
    name = _text(dict(others), key, note) or ""
    found = _ANY_CASE_TYPES.get(name.strip().casefold())
    if found is not None and name not in OBJECT_TYPES:
        note(changed(f'QuPath reads the type "{name}" as an annotation', f'written as "{found.label}"'))
    elif found is None and name and key != "type":
        note(changed(f'QuPath does not know the type "{name}"', "made an annotation"))
    if found is not None or key != "type" or not name:
        del others[key]
    others.pop("object_type", None)
    return found


def _properties(others: dict[str, Any], object_type: ObjectType | None, note: Note) -> Properties:
    """Take what QuPath knows out of `others`."""
    for key in ("classification", "measurements", "metadata"):
        if (unpacked := _unpacked(others.get(key))) is not others.get(key):
            note(changed(f'"{key}" is JSON inside a string, which QuPath does not unpack', "unpacked"))
            others[key] = unpacked
    classification = others.pop("classification", None)
    given_metadata = others.pop("metadata", None)
    metadata = dict(given_metadata) if isinstance(given_metadata, dict) else {}
    measurements = tidy_measurements(others.pop("measurements", None), metadata, note)
    return Properties(
        object_type=(object_type or ObjectType.ANNOTATION).label,  # type: ignore[arg-type]
        classification=msgspec.Raw(b"" if classification is None else json.dumps(classification).encode()),
        measurements=measurements,  # type: ignore[arg-type]
        name=_text(others, "name", note),  # type: ignore[arg-type]
        color=tidy_color(others.pop("color", None), note),  # type: ignore[arg-type]
        is_locked=bool(_flag(others.pop("isLocked", None))),
        is_missing=_flag(others.pop("isMissing", None)),
        metadata=metadata,
    )


def _foreign_class(others: dict[str, Any], note: Note) -> str | None:
    for key in _CLASS_KEYS:
        label = others.get(key)
        name = label.get("value") if isinstance(label, dict) else label  # the Digital Slide Archive's form
        if isinstance(name, str) and name.replace(":", "").strip():
            note(changed(f'QuPath does not take a class from "{key}"', 'copied to "classification"'))
            return name
    return None


def _text(members: dict[str, Any], key: str, note: Note) -> str | None:
    value = members.pop(key, _MISSING)
    text = None if value is _MISSING else as_text(value)
    if text is None and value is not _MISSING:
        note(refused(f'"{key}" is {"null" if value is None else "not text"}', "left out"))
    return text


def _flag(value: Any) -> bool | None:
    return None if value is None else str(value).lower() == "true"


def _unpacked(value: Any) -> Any:
    """GDAL, and so GeoPandas and QGIS, may save a nested object as its JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.loads(value)
    return value
