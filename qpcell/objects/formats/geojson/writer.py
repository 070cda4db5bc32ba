"""Writing GeoJSON that QuPath imports: one feature on each line, and the same bytes however the rows are batched."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from shapely import GeometryType

from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.formats.bulk_text import Column, joined_rows, number_texts, ring_texts
from qpcell.objects.geometry import GEOMETRY_NAMES, Geometries
from qpcell.objects.ids import ids_to_text
from qpcell.objects.table import DEFAULT_PLANE, Extras, ObjectTable, ObjectType, decoded
from qpcell.objects.validity import importable

logger = logging.getLogger(__name__)

ENDING = b"\n]}\n"

_ROWS_AT_ONCE = 1000  # the pieces stay in the processor's cache, and other threads get their turn


def write(objects: Objects, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(chunks(objects))


def chunks(objects: Objects) -> Iterator[bytes]:
    """Yield the file, piece by piece."""
    yield opening(objects.provenance)
    repaired = lost = 0
    first = True
    for table in objects.batches():
        table, faults = _importable(table)
        repaired, lost = repaired + faults[0], lost + faults[1]
        for text in _texts(table):
            yield text[1:] if first else text
            first = False
    yield ENDING
    if repaired:
        logger.warning("Repaired %d invalid outline(s), which QuPath would have refused or changed.", repaired)
    if lost:
        logger.warning("%d outline(s) enclosed no area and were written empty.", lost)


def opening(provenance: dict[str, Any]) -> bytes:
    return b'{"type":"FeatureCollection"%b,"features":[' % _members({"qpcell": provenance or None})


def feature_texts(table: ObjectTable) -> list[bytes]:
    """Return what stands for a table between `opening` and `ENDING`. A file's first text loses its first byte."""
    return list(_texts(_importable(table)[0])) if len(table) else []


def _importable(table: ObjectTable) -> tuple[ObjectTable, tuple[int, int]]:
    """Also return how many outlines were repaired, and how many lost."""
    outlines = importable(table.geometry)
    nuclei = importable(table.nucleus or Geometries.missing(len(table)))
    faults = int(outlines.repaired.sum() + nuclei.repaired.sum()), int(outlines.lost.sum() + nuclei.lost.sum())
    return replace(table, geometry=outlines.geometries, nucleus=nuclei.geometries), faults


def _texts(table: ObjectTable) -> Iterator[bytes]:
    """Yield the features, each after a comma and a line break."""
    if table.parents.any():
        yield _nested(table, _features(table).split(b",\n")[1:])
    elif len(table) <= 2 * _ROWS_AT_ONCE:
        yield _features(table)
    else:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            yield _features(table[start : start + _ROWS_AT_ONCE])


def _features(table: ObjectTable) -> bytes:
    columns = [b',\n{"type":"Feature"', *_ids(table), b',"geometry":', *_empty_outlines(table)]
    columns += _geometries(table.geometry, table, b"", "is_ellipse")
    if table.nucleus is not None:
        columns += _geometries(table.nucleus, table, b',"nucleusGeometry":', "nucleus_is_ellipse")
    types = [b',"properties":{"objectType":"%b"' % each.label.encode() for each in ObjectType]
    classes = [_class_member(each) for each in table.classes]
    if table.extras is not None:
        columns.append([_members(row.foreign_members, keep_null=True) if row else b"" for row in table.extras])
    columns += [decoded(types, table.types).tolist(), decoded(classes, table.class_codes, b"").tolist()]
    if table.extras is not None:
        columns.append([_extra_properties(row) if row else b"" for row in table.extras])
    return joined_rows([*columns, *_measurements(table), b"}}"], len(table))


def _nested(table: ObjectTable, features: list[bytes]) -> bytes:
    """Move each feature into the `childObjects` of the nearest earlier feature that has its parent's id."""
    rows_by_id: dict[bytes, int] = {}
    children: dict[int | None, list[int]] = {}
    for row, (own, parent) in enumerate(zip(ids_to_text(table.ids), ids_to_text(table.parents), strict=True)):
        children.setdefault(rows_by_id.get(parent) if parent else None, []).append(row)
        rows_by_id[own] = row
    for row in sorted((row for row in children if row is not None), reverse=True):
        inside = b",".join(features[child] for child in children[row])
        features[row] = b'%b,"childObjects":[%b]}}' % (features[row][:-2], inside)
    return b"".join(b",\n" + features[row] for row in children[None])


def _ids(table: ObjectTable) -> list[Column]:
    texts = ids_to_text(table.ids).tolist()
    if all(texts):
        return [b',"id":"', texts, b'"']
    pairs = zip(texts, table.extra("foreign_id"), strict=True)
    return [[_members({"id": text.decode() or foreign}) for text, foreign in pairs]]


def _geometries(column: Geometries, table: ObjectTable, key: bytes, ellipse_flag: str) -> list[Column]:
    """Return `key` and the geometry for each row, or nothing where it is empty."""
    endings = [b"}"] * len(table)
    for row in np.flatnonzero((table.planes != DEFAULT_PLANE).any(axis=1)):
        endings[row] = b',"plane":{"c":%d,"z":%d,"t":%d}}' % tuple(table.planes[row].tolist())
    for row in np.flatnonzero(table.extra(ellipse_flag)):
        endings[row] = b',"isEllipse":true' + endings[row]

    rings = ring_texts(column.xy, column.ring_offsets)
    if len(rings) == len(column) and (column.kinds == GeometryType.POLYGON).all() and not column.is_empty.any():
        return [key + b'{"type":"Polygon","coordinates":[[', rings, b"]]", endings]
    if not rings:
        return []
    parts = [b"[%b]" % b"],[".join(rings[start:end]) for start, end in pairwise(column.part_offsets.tolist())]
    rows = zip(column.kinds.tolist(), pairwise(column.object_offsets.tolist()), endings, strict=True)
    return [[key + _geometry(kind, parts[a:b]) + ending if b > a else b"" for kind, (a, b), ending in rows]]


def _empty_outlines(table: ObjectTable) -> list[Column]:
    """QuPath needs a geometry, and the only empty one that it reads on every type of object is a polygon."""
    if not table.geometry.is_empty.any():
        return []
    texts = [b"{}" if each == ObjectType.ROOT else b'{"type":"Polygon","coordinates":[]}' for each in ObjectType]
    return [decoded(texts, np.where(table.geometry.is_empty, table.types, -1), b"").tolist()]


def _geometry(kind: GeometryType, parts: list[bytes]) -> bytes:
    """Return a geometry without its closing brace. Each part is its rings' arrays, joined by commas."""
    if kind in (GeometryType.POINT, GeometryType.MULTIPOINT):
        parts = [part[1:-1] for part in parts]
    elif kind in (GeometryType.POLYGON, GeometryType.MULTIPOLYGON):
        parts = [b"[%b]" % part for part in parts]
    coordinates = b"[%b]" % b",".join(parts) if kind >= GeometryType.MULTIPOINT else parts[0]
    return b'{"type":"%b","coordinates":%b' % (GEOMETRY_NAMES[kind].encode(), coordinates)


def _measurements(table: ObjectTable) -> list[Column]:
    if not table.measurements:
        return []
    keys = [b",%b:" % msgspec.json.encode(name) for name in table.measurements]
    rows = number_texts(list(table.measurements.values()), keys, quote=b'"', skip_absent=True)
    return [[row and b',"measurements":{%b}' % row[1:] for row in rows]]


def _class_member(classification: Classification) -> bytes:
    names = classification.names
    naming: dict[str, Any] = {"name": names[0]} if len(names) == 1 else {"names": names}
    return _members({"classification": naming | {"color": classification.color}})


def _extra_properties(extras: Extras) -> bytes:
    known = {
        "name": extras.name,
        "color": extras.color and extras.color[:3],
        "isLocked": extras.is_locked or None,
        "isMissing": extras.is_missing,
        "metadata": extras.metadata or None,
    }
    return _members(known) + _members(extras.foreign_properties, keep_null=True)


def _members(values: dict[str, Any], keep_null: bool = False) -> bytes:
    """Return `,"key":value` for each. QuPath refuses a null in most of the keys that it knows."""
    kept = values if keep_null else {key: value for key, value in values.items() if value is not None}
    return b"," + msgspec.json.encode(kept, enc_hook=lambda array: array.tolist())[1:-1] if kept else b""
