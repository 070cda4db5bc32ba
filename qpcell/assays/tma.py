"""Finding the grid of a tissue microarray."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import Extras, ObjectTable, ObjectType
from qpcell.pipeline.ids import cell_ids, run_key
from qpcell.pipeline.overview import TissueMask
from qpcell.slides.slide import Slide

Points = NDArray[np.float64]

_MASK_PX = 2000
_MARGIN = 1.1
_LEAST_TISSUE = 0.05
_MOST_CORES = 5000


def find_cores(slide: Slide, tissue: TissueMask) -> Regions:
    """Return a core for each place of the grid, named as QuPath does: A-1, A-2 and so on, row by row.

    The grid may be turned a little. A place with hardly any tissue is missing, and holds no cells.
    """
    step = max(1, max(tissue.mask.shape) // _MASK_PX)
    mask, scale = tissue.mask[::step, ::step].astype(np.uint8), step * tissue.downsample
    seeds, radius = _seeds(mask)
    places, pitch = _lattice(seeds, radius) if 2 <= len(seeds) <= _MOST_CORES else (None, 0)
    if places is None:
        raise InputError(
            f"Found no grid of cores on {slide.name}. Leave out --tma, or give QuPath's TMA cores as --regions."
        )

    from scipy.spatial import KDTree

    # Each core takes the tissue nearest to its place, so that a core in fragments stays one.
    centres, pixels = places.reshape(-1, 2).copy(), np.argwhere(mask)[:, ::-1] + 0.5
    owners = KDTree(centres).query(pixels, distance_upper_bound=min(0.55 * pitch, 1.5 * radius))[1]
    areas = np.bincount(owners, minlength=len(centres) + 1)
    missing = areas[:-1] < _LEAST_TISSUE * np.pi * radius**2
    for core, own in enumerate(np.split(pixels[np.argsort(owners)], np.cumsum(areas))[: len(centres)]):
        if areas[core] > 0.6 * np.pi * radius**2:
            centres[core] = (own.min(axis=0) + own.max(axis=0)) / 2

    circles = shapely.buffer(shapely.points(centres * scale), min(_MARGIN * radius, pitch / 2) * scale, quad_segs=25)
    names = [f"{_letters(row)}-{column + 1}" for row, column in np.ndindex(places.shape[:2])]
    table = ObjectTable.of(
        Geometries.from_shapely(circles),
        object_type=ObjectType.TMA_CORE,
        ids=cell_ids(run_key(["cores", slide.name]), np.abs(centres * scale)),
        extras=[
            Extras(name=name, is_missing=bool(gone), is_ellipse=True) for name, gone in zip(names, missing, strict=True)
        ],
    )
    shapes = np.where(missing, np.array(shapely.Polygon()), circles)
    shapely.prepare(shapes)
    return Regions(table, shapes, np.empty(0, object), False, ())


def _seeds(mask: NDArray[np.uint8]) -> tuple[Points, float]:
    """Return the centres of the cores that are mostly there, even if they touch, and their usual radius."""
    gap = 2 * (max(mask.shape) // 400) + 1
    closed = cv2.morphologyEx(np.pad(mask, gap), cv2.MORPH_CLOSE, np.ones((gap, gap), np.uint8))
    solid = np.zeros_like(closed)
    cv2.drawContours(solid, cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, (1,), -1)
    depth = cv2.distanceTransform(solid, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    count, labels = cv2.connectedComponents(solid)
    if count == 1:
        return np.empty((0, 2)), 0
    labels, deepest = np.asarray(labels, np.int32), np.zeros(count, np.float32)
    np.maximum.at(deepest, labels.ravel(), depth.ravel())
    radius = float(np.median(deepest[labels[solid > 0]]))
    return np.asarray(
        cv2.connectedComponentsWithStats((depth > 0.6 * radius).view(np.uint8))[3][1:]
    ) + 0.5 - gap, radius


def _lattice(seeds: Points, radius: float) -> tuple[Points | None, float]:
    """Return (row, column, xy), and the distance between neighbours; None if the seeds do not line up."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(seeds).query(seeds, [2])
    points, pitch = seeds @ [1, 1j], float(np.median(distances))
    turn = np.exp(1j * np.angle(np.exp(4j * np.angle(points[nearest[:, 0]] - points)).sum()) / 4)
    for _ in range(2):  # Whole rows give the angle better than neighbours do.
        upright = points / turn
        (xs, column), (ys, row) = _lines(upright.real, radius), _lines(upright.imag, radius)
        grid, fitted = xs + 1j * ys[:, None], xs[column] + 1j * ys[row]
        places = grid * turn
        turn *= np.exp(1j * np.angle(np.vdot(fitted - fitted.mean(), upright - upright.mean())))
    taken = len(set(zip(row, column, strict=True)))
    if taken < 0.3 * grid.size or taken < 0.8 * len(seeds) or np.median(np.abs(upright - fitted)) > 0.25 * pitch:
        return None, pitch
    return np.stack([places.real, places.imag], axis=2), pitch


def _lines(positions: NDArray[np.float64], radius: float) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return where the rows or columns are, and which holds each seed. A gap of whole steps holds missing ones."""
    ordered = np.sort(positions)
    lines = np.array(
        [np.median(each) for each in np.split(ordered, np.flatnonzero(np.diff(ordered) > 0.8 * radius) + 1)]
    )
    if len(lines) > 1:
        gaps = np.diff(lines)
        steps = gaps / np.quantile(gaps, 0.4, method="lower")
        whole = np.where(np.abs(steps - steps.round()) < 0.2, steps.round().clip(1), 1)
        lines = np.interp(np.arange(whole.sum() + 1), np.concatenate([[0], whole.cumsum()]), lines)
    return lines, np.abs(positions[:, None] - lines).argmin(axis=1)


def _letters(row: int) -> str:
    return (_letters(row // 26 - 1) if row >= 26 else "") + chr(ord("A") + row % 26)
