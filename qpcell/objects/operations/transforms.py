"""Moving and reshaping objects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import GeometryType

from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.opening import SlideSource, paths_of


def transform(
    source: ObjectSource,
    *,
    scale: float | Sequence[float] | None = None,
    affine: Sequence[float] | NDArray[np.floating] | None = None,
    shift_px: Sequence[float] | None = None,
    simplify_px: float | None = None,
    to_points: bool = False,
    slide: SlideSource | None = None,
) -> Objects:
    """Apply, in this order: `scale` about the origin, `affine`, `shift_px`, `simplify_px` and `to_points`.

    `affine` is a, b, c, d, e, f in x' = ax + by + c and y' = dx + ey + f, as QuPath's alignment shows it. Nuclei move
    with their cells. Measurements are kept as they are.
    """
    if not to_points and all(each is None for each in (scale, affine, shift_px, simplify_px)):
        raise UsageError("Nothing to do. Give --scale, --affine, --shift, --simplify or --to-points.")
    matrix = _numbers(affine, [1, 0, 0, 0, 1, 0], "The affine transform takes six numbers", 6).reshape(2, 3)
    matrix[:, :2] *= _numbers(scale, 1, "The scale takes one number or two", 1, 2)
    matrix[:, 2] += _numbers(shift_px, [0, 0], "The shift takes two numbers", 2)
    if matrix[0, 0] * matrix[1, 1] == matrix[0, 1] * matrix[1, 0]:
        raise UsageError("This transform would flatten every object to a line. Check the scale and the affine numbers.")
    if simplify_px is not None and not 0 < simplify_px < np.inf:
        raise UsageError(f"The distance to simplify by is {simplify_px}, but must be more than 0 px.")
    moves = not np.array_equal(matrix, np.eye(2, 3))

    def reshaped(column: Geometries) -> Geometries:
        if moves:
            column = column.with_xy(column.xy @ matrix[:, :2].T + matrix[:, 2])
        if simplify_px:
            column = Geometries.from_shapely(shapely.simplify(column.to_shapely(), simplify_px))
        return column

    def change(table: ObjectTable) -> ObjectTable:
        table = replace(table, geometry=reshaped(table.geometry), nucleus=table.nucleus and reshaped(table.nucleus))
        # QuPath draws a flagged ellipse upright in its bounding box, whatever the vertices say.
        if to_points or simplify_px or matrix[0, 1] or matrix[1, 0]:
            table = _without_ellipses(table)
        return _as_points(table) if to_points else table

    objects = read_objects(source, slide=slide)
    step = {"affine": moves and matrix.ravel().tolist(), "simplify_px": simplify_px, "to_points": to_points}
    provenance = objects.with_step("transform", **step)
    if moves and "slide" in provenance:  # its size and scale no longer describe these coordinates
        provenance["slide"] = {"name": objects.slide_name}
    return Objects(objects.map(change).batches, provenance, sources=(*objects.sources, *paths_of(slide)))


def _numbers(given: Any, default: Any, rule: str, *counts: int) -> NDArray[np.float64]:
    numbers = np.array(default if given is None else given, np.float64).ravel()
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise UsageError(f"{rule}, not {numbers.tolist()}.")
    return numbers


def _without_ellipses(table: ObjectTable) -> ObjectTable:
    if table.extras is None:
        return table
    plain = (row and msgspec.structs.replace(row, is_ellipse=False, nucleus_is_ellipse=False) for row in table.extras)
    return replace(table, extras=np.fromiter(plain, object))


def _as_points(table: ObjectTable) -> ObjectTable:
    """Put a point at each centroid, so that counts by region stay the same. A cell becomes a detection."""
    outlines = table.geometry
    rows = np.flatnonzero(~outlines.is_empty & (outlines.kinds != GeometryType.MULTIPOINT))
    return replace(
        table,
        geometry=outlines.with_rows(rows, Geometries.from_points(outlines.centroids()[rows])),
        nucleus=None,
        types=np.where(table.types == ObjectType.CELL, np.int8(ObjectType.DETECTION), table.types),
    )
