"""A feature exactly as some version of QuPath writes it. Anything else fails to decode and goes to `dialects`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from qpcell.objects.geometry import GEOMETRY_NAMES
from qpcell.objects.table import ObjectType

GEOMETRY_KINDS = {name: kind for kind, name in GEOMETRY_NAMES.items()}
COORDINATE_DEPTHS = {
    "Point": 0,
    "MultiPoint": 1,
    "LineString": 1,
    "MultiLineString": 2,
    "Polygon": 2,
    "MultiPolygon": 3,
}
"""How many arrays surround a position."""

LEGACY_TYPES = {
    "PathAnnotationObject": ObjectType.ANNOTATION,
    "PathDetectionObject": ObjectType.DETECTION,
    "PathCellObject": ObjectType.CELL,
    "PathTileObject": ObjectType.TILE,
    "TMACoreObject": ObjectType.TMA_CORE,
    "PathRootObject": ObjectType.ROOT,
}
"""QuPath 0.2 wrote these as the `id`."""
OBJECT_TYPES = {each.label: each for each in ObjectType} | {"tma_core": ObjectType.TMA_CORE} | LEGACY_TYPES

Number = float | Literal["NaN", "Infinity", "-Infinity"]
TypeName = Literal["annotation", "detection", "cell", "tile", "tmaCore", "tma_core", ""]


class Strict(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    """Where a default is `None` but the type is not optional, the key may be left out and must not be null."""


class Plane(Strict):
    c: Annotated[int, Meta(ge=-1, lt=2**31)] = -1
    z: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    t: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class Geometry(Strict):
    type: Literal["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"]
    coordinates: Raw
    plane: Plane = None  # type: ignore[assignment]
    is_ellipse: bool = False


class Measurement(Strict):
    name: str
    value: Number


class Properties(Strict):
    object_type: TypeName = ""
    older_object_type: TypeName = field(default="", name="object_type")
    classification: Raw = Raw()
    measurements: dict[str, Number] | list[Measurement] | None = None
    name: str = None  # type: ignore[assignment]
    color: tuple[int, int, int] = None  # type: ignore[assignment]
    is_locked: bool = False
    is_missing: bool | None = None
    metadata: dict[str, str] | None = None


class Feature(Strict):
    type: Literal["Feature"]
    geometry: Geometry
    properties: Properties
    id: str = ""
    nucleus_geometry: Geometry = None  # type: ignore[assignment]


class TidiedFeature(Feature):
    """A feature that `dialects` put in order, with what only such features have."""

    parent_id: str = ""
    foreign_id: str | int | None = None
    foreign_members: dict[str, Any] = {}
    foreign_properties: dict[str, Any] = {}
