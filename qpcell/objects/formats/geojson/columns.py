"""From decoded features to the columns of a table."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from qpcell.objects.formats.geojson.features import (
    COORDINATE_DEPTHS,
    GEOMETRY_KINDS,
    LEGACY_TYPES,
    OBJECT_TYPES,
    Feature,
    Geometry,
    TidiedFeature,
)
from qpcell.objects.formats.geojson.loose_geometry import NO_GEOMETRY
from qpcell.objects.formats.geojson.loose_values import read_classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.ids import ids_from_text
from qpcell.objects.ragged import offsets_of, ranges
from qpcell.objects.table import ABSENT, DEFAULT_PLANE, Extras, ObjectTable, ObjectType, coded

_SPACE = b" \t\r\n"
_NOTHING: dict[str, Any] = {}
_NO_EXTRAS = Extras()


class IrregularCoordinatesError(Exception):
    """The coordinates of these rows are not pairs of numbers at the depth that their type needs."""

    def __init__(self, rows: NDArray[np.integer]) -> None:
        self.rows = rows


def table_of(features: Sequence[Feature]) -> ObjectTable:
    """Return the features as they stand in the file: rings may still be open."""
    outlines = [feature.geometry for feature in features]
    nuclei = [feature.nucleus_geometry or NO_GEOMETRY for feature in features]
    ids = ids_from_text([feature.id for feature in features])
    class_texts, text_codes = coded([bytes(feature.properties.classification) for feature in features])
    classes, class_codes = coded([read_classification(text)[0] for text in class_texts])
    return ObjectTable.of(
        _geometries(outlines),
        nucleus=_geometries(nuclei) if any(each.coordinates for each in nuclei) else None,
        object_type=[
            OBJECT_TYPES[name]
            if (name := feature.properties.object_type or feature.properties.older_object_type)
            else LEGACY_TYPES.get(feature.id, ObjectType.ANNOTATION)
            for feature in features
        ],
        ids=ids,
        parents=ids_from_text([getattr(feature, "parent_id", "") for feature in features]),
        classes=classes,
        class_codes=class_codes[text_codes],
        plane=_planes(outlines),
        measurements=_measurements([feature.properties.measurements for feature in features]),
        extras=list(map(_extras, features, np.any(ids, axis=1))),
    )


class _Nesting(NamedTuple):
    kind: int
    ring_counts: list[int]
    vertex_counts: list[int]


def _geometries(geometries: Sequence[Geometry]) -> Geometries:
    """Parse all the numbers as one flat array, and take the nesting from the brackets, which few shapes tell apart."""
    text = b"|".join([each.coordinates for each in geometries])
    brackets = text.translate(None, b"0123456789.+-eE" + _SPACE).split(b"|")
    if len(brackets) != len(geometries):  # a bar inside a string
        raise IrregularCoordinatesError(np.flatnonzero([b'"' in bytes(each.coordinates) for each in geometries]))
    if not all(brackets):
        bare = np.flatnonzero(
            [bool(each.coordinates) and not shape for each, shape in zip(geometries, brackets, strict=True)]
        )
        if len(bare):
            raise IrregularCoordinatesError(bare)
        text = b"|".join(filter(None, text.split(b"|")))
    shapes, codes = coded(zip([each.type for each in geometries], brackets, strict=True))
    found = [_nesting(*shape) for shape in shapes]
    nestings = [each for each in found if each]
    if len(nestings) < len(found):
        raise IrregularCoordinatesError(np.flatnonzero(np.array([each is None for each in found])[codes]))

    def spread(lists: list[list[int]]) -> NDArray[np.int64]:
        offsets = offsets_of([len(each) for each in lists])
        return np.fromiter(chain.from_iterable(lists), np.int64)[ranges(offsets[codes], np.diff(offsets)[codes])]

    try:
        numbers = orjson.loads(b"[%b]" % text.translate(bytes.maketrans(b"|", b","), b"[]" + _SPACE))
    except orjson.JSONDecodeError:  # a number beyond the range of a double
        raise IrregularCoordinatesError(np.arange(len(geometries))) from None
    return Geometries(
        np.array([each.kind for each in nestings], np.int8)[codes],
        _doubles(numbers).reshape(-1, 2),
        offsets_of(spread([each.vertex_counts for each in nestings])),
        offsets_of(spread([each.ring_counts for each in nestings])),
        offsets_of(np.array([len(each.ring_counts) for each in nestings])[codes]),
    )


def _nesting(name: str, brackets: bytes) -> _Nesting | None:
    # Only short shapes recur, and long ones would fill the cache.
    return (_cached_nesting if len(brackets) < 2000 else _cached_nesting.__wrapped__)(name, brackets)


@lru_cache(1024)
def _cached_nesting(name: str, brackets: bytes) -> _Nesting | None:
    if not brackets:
        return _Nesting(GEOMETRY_KINDS.get(name, -1), [], [])
    marked = brackets.replace(b"[,]", b"0")
    pattern = b"0"
    for _ in range(COORDINATE_DEPTHS[name]):
        pattern = rb"\[%b(?:,%b)*+\]" % (pattern, pattern)
    if not re.fullmatch(pattern, marked):
        return None
    value = json.loads(marked)
    members = value if name.startswith("Multi") else [value]
    if name.endswith("Polygon"):
        return _Nesting(GEOMETRY_KINDS[name], list(map(len, members)), [len(ring) for part in members for ring in part])
    lengths = list(map(len, members)) if name.endswith("LineString") else [1] * len(members)
    return _Nesting(GEOMETRY_KINDS[name], [1] * len(members), lengths)


def _doubles(values: list[Any]) -> NDArray[np.float64]:
    array = np.empty(len(values))
    try:
        struct.Struct(f"{len(values)}d").pack_into(array.data, 0, *values)  # several times as fast as numpy
    except struct.error:  # "NaN" and the infinities, which numpy parses
        array[:] = values
    return array


def _planes(outlines: Sequence[Geometry]) -> Any:
    if all(each.plane is None for each in outlines):
        return DEFAULT_PLANE
    planes = [(each.plane.c, each.plane.z, each.plane.t) if each.plane else DEFAULT_PLANE for each in outlines]
    return np.array(planes)


def _measurements(rows: Sequence[Any]) -> dict[str, NDArray[np.float64]]:
    groups: dict[tuple[str, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    names: tuple[str, ...] | None = None
    for row, given in enumerate(rows):
        if not given:
            continue
        if type(given) is list:
            given = {each.name: each.value for each in given}
        if tuple(given) != names:  # comparing is cheaper than hashing, and neighbours mostly agree
            names = tuple(given)
            members, values = groups[names]
        members.append(row)
        values += given.values()
    columns: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.full(len(rows), ABSENT, np.float64))
    for names, (members, values) in groups.items():
        places = np.array(members)
        for name, column in zip(names, _doubles(values).reshape(len(members), -1).T, strict=True):
            columns[name][places] = column
    return columns


def _extras(feature: Feature, has_uuid: bool) -> Extras | None:
    given, nucleus = feature.properties, feature.nucleus_geometry
    tidied = feature if isinstance(feature, TidiedFeature) else None
    foreign_id = None if has_uuid or feature.id in LEGACY_TYPES else feature.id or None
    extras = Extras(
        name=given.name,
        color=given.color,
        is_locked=given.is_locked,
        is_missing=given.is_missing,
        is_ellipse=feature.geometry.is_ellipse,
        nucleus_is_ellipse=nucleus is not None and nucleus.is_ellipse,
        metadata=given.metadata or _NOTHING,
        foreign_id=tidied.foreign_id if tidied else foreign_id,
        foreign_members=tidied.foreign_members if tidied else _NOTHING,
        foreign_properties=tidied.foreign_properties if tidied else _NOTHING,
    )
    return None if extras == _NO_EXTRAS else extras
