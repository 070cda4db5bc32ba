"""Outlines that QuPath will import.

QuPath 0.6 and later cast coordinates to float32, snap them to a 0.01 px grid, and refuse the whole file if a polygon's
edges then cross. So a polygon has to be valid as written, as cast and as snapped.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import GeometryType

from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import owners_of

GRID_PX = 0.01
EXACT_GRID_PX = 0.25
"""Multiples of this are changed by neither the cast nor the snap, up to 4 million px."""
MAX_COORDINATE_PX = 1e15
"""Anything larger is treated like infinity, as its square would overflow."""


class Importable(NamedTuple):
    geometries: Geometries
    """Every row, in the order given."""
    repaired: NDArray[np.bool_]
    """Rows whose shape had to change by more than rounding."""
    lost: NDArray[np.bool_]
    """Rows that enclosed no area, or had a coordinate that is not a number. They are now empty."""


def importable(geometries: Geometries, *, one_part: bool = False) -> Importable:
    """Round to QuPath's grid, and repair each polygon that is not valid there.

    With `one_part`, a repair that splits an outline keeps the largest piece, as befits a cell.
    """
    repaired, lost = np.zeros((2, len(geometries)), bool)
    if geometries.checked:
        return Importable(geometries, repaired, lost)
    if not np.abs(geometries.xy).max(initial=0) < MAX_COORDINATE_PX:
        lost[owners_of(geometries.vertex_offsets)[~(np.abs(geometries.xy) < MAX_COORDINATE_PX).all(axis=1)]] = True
        geometries = geometries.with_rows(
            np.flatnonzero(lost), replace(Geometries.missing(lost.sum()), kinds=geometries.kinds[lost])
        )
    geometries = geometries.closed()
    rounded = geometries.with_xy(geometries.xy.round(2))
    doubtful = np.flatnonzero(rounded.is_area & ~rounded.is_empty & ~star_shaped(rounded))
    broken = doubtful[~_stays_valid(rounded[doubtful])] if len(doubtful) else doubtful
    if len(broken):
        mended = _mended(geometries[broken].to_shapely(), one_part)
        rounded = rounded.with_rows(broken, mended)
        repaired[broken], lost[broken] = ~mended.is_empty, mended.is_empty
    return Importable(replace(rounded, checked=True), repaired, lost)


def star_shaped(geometries: Geometries) -> NDArray[np.bool_]:
    """Which objects are a single ring that turns steadily, and once, about the mean of its vertices?

    Each edge then has a wedge of the plane to itself, so none can cross. The wedges must be wide enough to stay that
    way when QuPath moves the vertices. This proves a typical cell valid at a fraction of the cost of asking GEOS.
    Either winding counts, and the closing vertex is left out of the mean.
    """
    result = np.zeros(len(geometries), bool)
    if not len(geometries.xy):
        return result
    starts, counts = geometries.ring_offsets[:-1], np.diff(geometries.ring_offsets)
    ends = starts + counts - 1
    points = geometries.points
    means = (np.add.reduceat(points, starts) - points[ends]) / np.maximum(counts - 1, 1)
    spokes = (points - np.repeat(means, counts)).astype(np.complex64)
    x, y = spokes.real.copy(), spokes.imag.copy()

    cross = np.empty_like(x)
    np.subtract(x[:-1] * y[1:], x[1:] * y[:-1], out=cross[:-1])
    cross[ends] = cross[starts]  # no edge leads from one ring to the next
    below = y < 0
    rises = np.append(below[:-1] > below[1:], False)
    rises[ends] = False
    turns = np.diff(np.searchsorted(np.flatnonzero(rises), geometries.ring_offsets))

    reach = np.sqrt(np.maximum.reduceat(x * x + y * y, starts))
    drift = GRID_PX + np.spacing((np.abs(means) + reach).astype(np.float32))
    least = np.maximum(np.minimum.reduceat(cross, starts), -np.maximum.reduceat(cross, starts))
    # Moving both ends of an edge by d changes its cross product by at most d * (2 * reach + d).
    proven = (turns == 1) & (least > drift * (2 * reach + drift)) & (points[starts] == points[ends])

    object_rings = geometries.part_offsets[geometries.object_offsets]
    single = geometries.is_area & (np.diff(object_rings) == 1)
    result[single] = proven[object_rings[:-1][single]]
    return result


def as_float32(geometries: Geometries) -> Geometries:
    """Return the coordinates that QuPath holds after parsing."""
    return geometries.with_xy(geometries.xy.astype(np.float32).astype(np.float64))


def _stays_valid(written: Geometries) -> NDArray[np.bool_]:
    cast = as_float32(written)
    snapped = cast.with_xy(cast.xy.round(2))
    valid = shapely.is_valid(written.to_shapely())
    for stage in (cast, snapped):
        if not np.array_equal(stage.xy, written.xy):
            valid &= shapely.is_valid(stage.to_shapely())
    return valid


def _mended(shapes: NDArray[np.object_], one_part: bool) -> Geometries:
    valid = shapely.make_valid(shapes, method="structure", keep_collapsed=False)

    def on_grid(valid: NDArray[np.object_], grid_px: float) -> Geometries:
        snapped = shapely.set_precision(valid, grid_px)
        for row in np.flatnonzero(shapely.get_type_id(snapped) != GeometryType.POLYGON):
            parts = [part for part in shapely.get_parts(shapely.get_parts(snapped[row])) if part.area > 0]
            whole = len(parts) > 1 and not one_part
            snapped[row] = shapely.MultiPolygon(parts) if whole else max(parts, key=shapely.area, default=_NOTHING)
        column = Geometries.from_shapely(snapped)
        return column.with_xy(column.xy.round(2))

    fine = on_grid(valid, GRID_PX)
    fragile = np.flatnonzero(~_stays_valid(fine))
    if not len(fragile):
        return fine
    return fine.with_rows(fragile, on_grid(valid[fragile], EXACT_GRID_PX))


_NOTHING = shapely.Polygon()
