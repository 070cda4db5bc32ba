"""Which nuclei are singular: whole, clear of others, round enough and of a likely size."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.her2.colour import Patch
from qpcell.objects.classification import Classification

COUNTED = Classification.named("Nucleus: Counted", (0, 200, 70))
SPARE = Classification.named("Nucleus: Spare", (0, 170, 220))
"""Fit to count, but the sample was full without it, or it is as small as a lymphocyte."""
REJECTED = "Nucleus: Rejected"
REASONS = (
    "Cut by the edge",
    "Too small",
    "Too large",
    "Not round",
    "Overlapped",
    "Unclear outline",
    "No HER2",
    "No CEP17",
    "Poor quality",
)
CUT, SMALL, LARGE, NOT_ROUND, OVERLAPPED, UNCLEAR, NO_HER2, NO_CEP17, POOR = range(2, 2 + len(REASONS))
CLASSES = (COUNTED, SPARE, *(Classification.named(f"{REJECTED}: {reason}", (240, 160, 0)) for reason in REASONS))
FIT = CLASSES.index(SPARE)

AREA_UM2 = (12.0, 400.0)
LEAST_CLEAR_SHARE = 0.7
_LEAST_CIRCULARITY = 0.8
_LEAST_SOLIDITY = 0.96
_MOST_OVERLAP = 0.05
_EDGE_UM = 0.6
_TUMOUR_AREA_UM2 = 50.0
_RAYS = 32
_STEP_UM = 0.25
_PROFILE_UM = _STEP_UM * np.arange(-5, 6)


def by_shape(
    shapes: NDArray[np.object_], size_px: tuple[int, int], pixel_size_um: float, area_um2: tuple[float, float]
) -> NDArray[np.int32]:
    """Return each outline's index into `CLASSES`: the first reason against it, or `FIT`."""
    area, bounds = shapely.area(shapes), shapely.bounds(shapes)
    first, second = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    first, second = first[first != second], second[first != second]
    shared = np.bincount(first, shapely.area(shapely.intersection(shapes[first], shapes[second])), len(shapes))
    to_edge_um = np.hstack([bounds[:, :2], size_px - bounds[:, 2:]]).min(axis=1) * pixel_size_um
    waisted = area < _LEAST_SOLIDITY * shapely.area(shapely.convex_hull(shapes))
    tests = {
        CUT: to_edge_um < 0.4,
        SMALL: area * pixel_size_um**2 < area_um2[0],
        LARGE: area * pixel_size_um**2 > area_um2[1],
        NOT_ROUND: (circularity(shapes) < _LEAST_CIRCULARITY) | waisted,
        OVERLAPPED: shared > _MOST_OVERLAP * area,
    }
    return np.select(list(tests.values()), list(tests), FIT).astype(np.int32)


def circularity(shapes: NDArray[np.object_]) -> NDArray[np.float64]:
    return 4 * np.pi * shapely.area(shapes) / shapely.length(shapes) ** 2


def edges_of(patches: Sequence[Patch]) -> tuple[np.ndarray, np.ndarray]:
    """Return how far the stain falls across each outline, and along what share of the outline it clearly does.

    Where it does not, the nucleus runs on under a neighbour, or the outline has cut it.
    """
    values = _across(patches, _EDGE_UM * np.array([-2, -1, 0.5, 1, 1.75]), blurred=True)
    falls = values[:, :2].max(axis=1) - values[:, 2:].min(axis=1)
    steps = np.quantile(falls, 0.6, axis=1)
    return steps, (falls > 0.35 * abs(steps[:, None])).mean(axis=1)


def edge_widths_um(patches: Sequence[Patch]) -> np.ndarray:
    """Return the fall of the stain across each outline over its steepest slope. Averaging the rays takes out noise."""
    profiles = _across(patches, _PROFILE_UM).mean(axis=2)
    falls, steepest = np.ptp(profiles, axis=1), -np.diff(profiles).min(axis=1)
    return np.divide(_STEP_UM * falls, steepest, out=np.full(len(patches), np.inf), where=steepest > 0)


def overshoots_um(patches: Sequence[Patch]) -> np.ndarray:
    """Return how far each outline lies outside the stain's edge, as a detector at a coarser scale may put it."""
    falls = np.maximum(-np.diff(_across(patches, _PROFILE_UM).mean(axis=2)), 0) ** 2
    edges_um = (falls * (_PROFILE_UM[1:] - _STEP_UM / 2)).sum(axis=1) / falls.sum(axis=1).clip(1e-30)
    return np.clip(-edges_um, 0, _EDGE_UM)


def _across(patches: Sequence[Patch], outwards_um: np.ndarray, *, blurred: bool = False) -> NDArray[np.float32]:
    """Return the nuclear stain as (patch, distance from its outline, ray)."""
    rings = shapely.get_exterior_ring(np.array([patch.outline for patch in patches], object))
    points = shapely.line_interpolate_point(rings[:, None], np.arange(_RAYS) / _RAYS, normalized=True)
    starts = shapely.get_coordinates(points).reshape(-1, _RAYS, 2)
    rays = starts - starts.mean(axis=1, keepdims=True)
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    values = np.empty((len(patches), len(outwards_um), _RAYS), np.float32)
    for row, patch in enumerate(patches):
        nuclear = cv2.extractChannel(patch.density, 0)  # in brightfield too, the first channel shows it best
        if blurred:
            side = max(3, round(0.4 / patch.pixel_size_um) | 1)
            nuclear = cv2.blur(nuclear, (side, side))
        places = starts[row] - patch.corner - 0.5 + outwards_um[:, None, None] / patch.pixel_size_um * rays[row]
        values[row] = cv2.remap(
            nuclear, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
    return values


def suitability(shapes: NDArray[np.object_], clear_share: np.ndarray, pixel_size_um: float) -> NDArray[np.float64]:
    """From 0 to 1. Circularity alone would put lymphocytes first, so size counts too."""
    size = np.minimum(shapely.area(shapes) * pixel_size_um**2 / _TUMOUR_AREA_UM2, 1)
    return circularity(shapes) * clear_share * size
