"""Shapes as drawing programs store them, and their way into an object table."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from qpcell.objects.classification import Classification, Color
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import DEFAULT_PLANE, Extras, ObjectTable, ObjectType, coded
from qpcell.objects.validity import MAX_COORDINATE_PX

logger = logging.getLogger(__name__)

Vertices = NDArray[np.float64]
"""(vertex, xy)"""

CURVE_STEPS = np.linspace(0, 1, 33)[1:]
"""Where a curved segment is sampled, after its start."""

_ROWS_AT_ONCE = 10_000
_TURN = np.linspace(0, 2 * np.pi, 100, endpoint=False)
UNIT_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])
"""QuPath writes an ellipse with this many vertices."""


@dataclass(slots=True)
class Drawing:
    """One object. `shape` is `None` if it has too few vertices to be what its file says."""

    shape: shapely.Geometry | None
    name: str = ""
    class_name: str = ""
    color: Color = ()
    description: str = ""
    is_ellipse: bool = False
    plane: tuple[int, int, int] = DEFAULT_PLANE
    object_type: ObjectType = ObjectType.ANNOTATION


def vertices(values: ArrayLike) -> Vertices:
    """Return x, y pairs, or raise `ValueError` if one is not a usable number."""
    with np.errstate(invalid="ignore"):
        xy = np.array(values, np.float64).reshape(-1, 2)
    if not np.abs(xy).max(initial=0) < MAX_COORDINATE_PX:
        raise ValueError("a coordinate is infinite or not a number")
    return xy


def polygon(xy: Vertices) -> shapely.Geometry | None:
    return shapely.polygons(xy) if len(xy) > 2 else None


def line(xy: Vertices) -> shapely.Geometry | None:
    return shapely.linestrings(xy) if len(xy) > 1 else points(xy)


def points(xy: Vertices) -> shapely.Geometry | None:
    if len(xy) > 1:
        return shapely.multipoints(xy)
    return shapely.points(xy[0]) if len(xy) else None


def rectangle(xy: Vertices) -> shapely.Geometry | None:
    """Take two opposite corners, or else the whole outline."""
    return shapely.box(*xy.min(axis=0), *xy.max(axis=0)) if len(xy) == 2 else polygon(xy)


def ellipse(xy: Vertices) -> shapely.Geometry | None:
    """Return the ellipse that fills the bounding box of the vertices."""
    if len(xy) < 2:
        return None
    low, high = xy.min(axis=0), xy.max(axis=0)
    return polygon((low + high) / 2 + (high - low) / 2 * UNIT_CIRCLE)


def bezier(controls: Vertices) -> Vertices:
    """Sample a quadratic or cubic curve at `CURVE_STEPS`. Axes between the first and the last hold further curves."""
    curve = controls[..., None, :]
    steps = CURVE_STEPS[:, None]
    while len(curve) > 1:
        curve = curve[:-1] * (1 - steps) + curve[1:] * steps
    return curve.reshape(-1, 2)


def enclosed(shape: shapely.Geometry) -> shapely.Geometry:
    """Return the area inside an outline that may cross itself, as freehand ones do."""
    return shape if shape.is_valid else shapely.make_valid(shape, method="structure", keep_collapsed=False)


def tables(drawings: Iterable[Drawing], path: Path) -> Iterator[ObjectTable]:
    """A drawing with no shape stays an object, with an empty outline. A class takes the colour of its first drawing."""
    classes: dict[str, Classification | None] = {}
    remaining, shapeless = iter(drawings), 0
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        shapeless += sum(each.shape is None for each in batch)
        for each in batch:
            if each.class_name not in classes:
                classes[each.class_name] = Classification.parse(each.class_name, each.color)
        found, codes = coded(classes[each.class_name] for each in batch)
        yield ObjectTable.of(
            Geometries.from_shapely([each.shape for each in batch]),
            object_type=[each.object_type for each in batch],
            classes=found,
            class_codes=codes,
            plane=np.reshape([each.plane for each in batch], (-1, 3)),
            extras=[_extras(each, classes[each.class_name]) for each in batch],
        )
    if shapeless:
        logger.warning("%d annotation(s) of %s have no shape.", shapeless, path.name)


def _extras(drawing: Drawing, classification: Classification | None) -> Extras | None:
    color = () if classification and classification.color == drawing.color else drawing.color
    if not (drawing.name or color or drawing.is_ellipse or drawing.description):
        return None
    return Extras(
        name=drawing.name or None,
        color=color or None,
        is_ellipse=drawing.is_ellipse,
        metadata={"ANNOTATION_DESCRIPTION": drawing.description} if drawing.description else {},
    )
