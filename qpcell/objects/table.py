"""Objects of any kind as columns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from shapely import GeometryType

from qpcell.objects.classification import UNCLASSIFIED, Classification, Color
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import owners_of

Rows = slice | NDArray[np.integer] | NDArray[np.bool_]
Label = TypeVar("Label", bound=Hashable)

DEFAULT_PLANE = (-1, 0, 0)
"""QuPath's (c, z, t) for every channel of the first plane."""

ABSENT = np.uint32(0x7FC0AB5E).view(np.float32)
"""Marks a measurement that an object does not have. It is a NaN with bits of its own, like R's NA, so arithmetic
treats it as NaN, and copying or changing precision keeps it apart from a measured NaN."""


def is_absent(values: NDArray[np.floating]) -> NDArray[np.bool_]:
    bits = f"u{values.itemsize}"
    return values.view(bits) == ABSENT.astype(values.dtype).view(bits)


class ObjectType(IntEnum):
    ANNOTATION = 0
    DETECTION = 1
    CELL = 2
    TILE = 3
    TMA_CORE = 4
    ROOT = 5

    @property
    def label(self) -> str:
        """QuPath's `objectType`."""
        return "tmaCore" if self is ObjectType.TMA_CORE else self.name.lower()

    @classmethod
    def named(cls, label: str) -> ObjectType:
        """The type with this label, in any letter case."""
        for each in cls:
            if each.label.casefold() == label.casefold():
                return each
        raise ValueError(f'There is no type "{label}". Choose from: {", ".join(each.label for each in cls)}.')


class Extras(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What few objects have."""

    name: str | None = None
    color: Color | None = None
    is_locked: bool = False
    is_missing: bool | None = None
    is_ellipse: bool = False
    nucleus_is_ellipse: bool = False
    metadata: dict[str, Any] = {}
    foreign_id: str | int | None = None
    """An id that is not a UUID."""
    foreign_members: dict[str, Any] = {}
    """Keys of the GeoJSON feature that QuPath does not know."""
    foreign_properties: dict[str, Any] = {}


def coded(labels: Iterable[Label | None]) -> tuple[tuple[Label, ...], NDArray[np.int32]]:
    """Return the distinct labels in order of appearance, and each row's index among them; -1 stands for `None`."""
    seen: dict[Label, int] = {}
    codes = [-1 if label is None else seen.setdefault(label, len(seen)) for label in labels]
    return tuple(seen), np.array(codes, np.int32)


def decoded(labels: Sequence[Any], codes: NDArray[np.integer], missing: Any = None) -> NDArray[np.object_]:
    """Return each row's label."""
    return np.fromiter([*labels, missing], object)[codes]


@dataclass(frozen=True, eq=False, kw_only=True)
class ObjectTable:
    """One row per object, in full-resolution pixels. Build it with `of`; change it with `dataclasses.replace`."""

    geometry: Geometries
    nucleus: Geometries | None
    types: NDArray[np.int8]
    """`ObjectType` values."""
    ids: NDArray[np.uint8]
    """(row, 16) UUID bytes; all zero for none."""
    parents: NDArray[np.uint8]
    """The id of each object's parent. GeoJSON nests an object in a parent that precedes it in the same table."""
    classes: tuple[Classification, ...]
    class_codes: NDArray[np.int32]
    """Into `classes`; -1 for unclassified."""
    regions: tuple[str, ...]
    region_codes: NDArray[np.int32]
    """Into `regions`; -1 for none. Only tables record the region, as QuPath works it out from positions."""
    planes: NDArray[np.int32]
    """(row, 3): c, z and t."""
    measurements: dict[str, NDArray[np.floating]]
    """float32 or float64, with `ABSENT` where an object lacks the measurement."""
    extras: NDArray[np.object_] | None
    """`Extras` or `None` for each row."""

    @classmethod
    def of(
        cls,
        geometry: Geometries,
        *,
        object_type: ObjectType | ArrayLike = ObjectType.ANNOTATION,
        nucleus: Geometries | None = None,
        ids: ArrayLike = 0,
        parents: ArrayLike = 0,
        classes: Sequence[Classification] = (),
        class_codes: ArrayLike = -1,
        regions: Sequence[str] = (),
        region_codes: ArrayLike = -1,
        plane: ArrayLike = DEFAULT_PLANE,
        measurements: Mapping[str, ArrayLike] | None = None,
        extras: Sequence[Extras | None] | None = None,
    ) -> Self:
        """Make a table. A single value, id or (c, z, t) stands for every row."""

        def column(values: ArrayLike, dtype: type, *width: int) -> NDArray[Any]:
            return np.broadcast_to(np.asarray(values, dtype), (len(geometry), *width)).copy()

        return cls(
            geometry=geometry,
            nucleus=nucleus,
            types=column(object_type, np.int8),
            ids=column(ids, np.uint8, 16),
            parents=column(parents, np.uint8, 16),
            classes=tuple(classes),
            class_codes=column(class_codes, np.int32),
            regions=tuple(regions),
            region_codes=column(region_codes, np.int32),
            planes=column(plane, np.int32, 3),
            measurements={
                name: column(values, np.float32 if np.asarray(values).dtype == np.float32 else np.float64)
                for name, values in (measurements or {}).items()
            },
            extras=np.fromiter(extras, object) if extras is not None and any(extras) else None,
        )

    def __post_init__(self) -> None:
        columns = {name: getattr(self, name) for name in (*_ARRAYS, "nucleus", "extras")} | self.measurements
        rows = len(self)
        for name, values in columns.items():
            if values is not None and len(values) != rows:
                raise ValueError(f"The column {name!r} has {len(values)} rows, and the geometry has {rows}.")

    def __len__(self) -> int:
        return len(self.geometry)

    def __getitem__(self, rows: Rows) -> Self:
        return replace(
            self,
            geometry=self.geometry[rows],
            nucleus=None if self.nucleus is None else self.nucleus[rows],
            measurements={name: values[rows] for name, values in self.measurements.items()},
            extras=None if self.extras is None else self.extras[rows],
            **{name: getattr(self, name)[rows] for name in _ARRAYS},
        )

    @classmethod
    def concat(cls, tables: Iterable[ObjectTable]) -> ObjectTable:
        tables = list(tables) or [cls.of(Geometries.missing(0))]
        if len(tables) == 1:
            return tables[0]
        arrays = {name: np.concatenate([getattr(table, name) for table in tables]) for name in _ARRAYS}
        classes, arrays["class_codes"] = _recoded([(table.classes, table.class_codes) for table in tables])
        regions, arrays["region_codes"] = _recoded([(table.regions, table.region_codes) for table in tables])
        nucleus = extras = None
        if any(table.nucleus is not None for table in tables):
            nucleus = Geometries.concat([table.nucleus or Geometries.missing(len(table)) for table in tables])
        if any(table.extras is not None for table in tables):
            extras = np.concatenate([np.full(len(t), None) if t.extras is None else t.extras for t in tables])
        names = dict.fromkeys(name for table in tables for name in table.measurements)
        return cls(
            geometry=Geometries.concat([table.geometry for table in tables]),
            nucleus=nucleus,
            classes=classes,
            regions=regions,
            measurements={name: np.concatenate([table.measurement(name) for table in tables]) for name in names},
            extras=extras,
            **arrays,
        )

    def measurement(self, name: str) -> NDArray[np.floating]:
        """Return a measurement's column, all `ABSENT` if no object has it."""
        return self.measurements[name] if name in self.measurements else np.full(len(self), ABSENT)

    def extra(self, field: str) -> NDArray[np.object_]:
        """Return one field of `Extras`, such as "name", for each row."""
        default = getattr(Extras(), field)
        if self.extras is None:
            return np.full(len(self), default, object)
        return np.fromiter((getattr(row, field) if row else default for row in self.extras), object)

    def class_names(self) -> NDArray[np.object_]:
        """Return each row's class as QuPath shows it, or `None`."""
        return decoded([each.name for each in self.classes], self.class_codes)

    def in_classes(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Which rows have one of these classes, or a class derived from one? "Unclassified" names the rest."""
        wanted = list(names)
        found = [any(map(each.matches, wanted)) for each in self.classes]
        return np.array([*found, UNCLASSIFIED.casefold() in map(str.casefold, wanted)])[self.class_codes]

    def in_plane(self, z: int, t: int) -> NDArray[np.bool_]:
        return (self.planes[:, 1] == z) & (self.planes[:, 2] == t)

    def nuclei_or_outlines(self) -> Geometries:
        """Return what stands for each object in a picture or a comparison: its nucleus, if it has one."""
        if self.nucleus is None:
            return self.geometry
        bare = np.flatnonzero(self.nucleus.is_empty)
        return self.nucleus.with_rows(bare, self.geometry[bare]) if len(bare) else self.nucleus

    def point_by_point(self) -> ObjectTable:
        """Give each point of a group a row of its own, with no id, after the other rows."""
        grouped = self.geometry.kinds == GeometryType.MULTIPOINT
        if not grouped.any():
            return self
        groups = self[grouped]
        # Repeating a row with its geometry would take the square of the number of points.
        rows = replace(groups, geometry=Geometries.missing(len(groups)))[owners_of(groups.geometry.vertex_offsets)]
        points = replace(rows, geometry=Geometries.from_points(groups.geometry.xy), ids=np.zeros_like(rows.ids))
        return ObjectTable.concat([self[~grouped], points])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the table as plain arrays, which `numpy.savez` stores without pickling."""
        extras = None if self.extras is None else self.extras.tolist()
        labels = msgspec.json.encode((self.classes, self.regions, list(self.measurements), extras))
        arrays = {"labels": np.frombuffer(labels, np.uint8)} | {name: getattr(self, name) for name in _ARRAYS}
        for name, column in (("geometry", self.geometry), ("nucleus", self.nucleus)):
            if column is not None:
                arrays |= {f"{name}_{key}": np.asarray(getattr(column, key)) for key in _GEOMETRY_FIELDS}
        if self.measurements:
            # One array, because an archive charges for each member.
            columns = list(self.measurements.values())
            arrays["measurements"] = np.stack(columns)
            arrays["measurement_bytes"] = np.array([values.itemsize for values in columns])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        def geometries(name: str) -> Geometries:
            *columns, checked = (arrays[f"{name}_{key}"] for key in _GEOMETRY_FIELDS)
            return replace(Geometries(*columns), checked=bool(checked))  # type: ignore[arg-type]

        classes, regions, names, extras = msgspec.json.decode(arrays["labels"].tobytes(), type=_Labels)
        stored = zip(names, arrays["measurements"], arrays["measurement_bytes"], strict=True) if names else ()
        return cls(
            geometry=geometries("geometry"),
            nucleus=geometries("nucleus") if "nucleus_xy" in arrays else None,
            classes=classes,
            regions=regions,
            measurements={name: values.astype(f"f{size}", copy=False) for name, values, size in stored},
            extras=None if extras is None else np.fromiter(extras, object),
            **{name: arrays[name] for name in _ARRAYS},
        )


_ARRAYS = ("types", "ids", "parents", "class_codes", "region_codes", "planes")
_GEOMETRY_FIELDS = [field.name for field in fields(Geometries)]
_Labels = tuple[tuple[Classification, ...], tuple[str, ...], list[str], list[Extras | None] | None]


def _recoded(columns: list[tuple[tuple[Label, ...], NDArray[np.int32]]]) -> tuple[tuple[Label, ...], NDArray[np.int32]]:
    seen: dict[Label, int] = {}
    joined = [
        np.array([*(seen.setdefault(label, len(seen)) for label in labels), -1], np.int32)[codes]
        for labels, codes in columns
    ]
    return tuple(seen), np.concatenate(joined)
