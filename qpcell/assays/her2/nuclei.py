"""Which nuclei are singular: whole, clear of others, round enough and of a likely size."""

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


def edge_of(outline: shapely.Polygon, patch: Patch) -> tuple[float, float]:
    """Return how far the stain falls across the outline, and along what share of the outline it clearly does.

    Where it does not, the nucleus runs on under a neighbour, or the outline has cut it.
    """
    side = max(3, round(0.4 / patch.pixel_size_um) | 1)
    nuclear = cv2.blur(patch.density[..., 0], (side, side))  # in brightfield too, the first channel shows it best
    values = _across(outline, patch, nuclear, _EDGE_UM * np.array([-2, -1, 0.5, 1, 1.75]))
    falls = values[:2].max(axis=0) - values[2:].min(axis=0)
    step = float(np.quantile(falls, 0.6))
    return step, float((falls > 0.35 * abs(step)).mean())


def edge_width_um(outline: shapely.Polygon, patch: Patch) -> float:
    """Return the fall of the stain across the outline over its steepest slope. Averaging the rays takes out noise."""
    profile = _profile(outline, patch)
    steepest = -np.diff(profile).min()
    return float(_STEP_UM * np.ptp(profile) / steepest) if steepest > 0 else np.inf


def overshoot_um(outline: shapely.Polygon, patch: Patch) -> float:
    """Return how far the outline lies outside the stain's edge, as a detector at a coarser scale may put it."""
    falls = np.maximum(-np.diff(_profile(outline, patch)), 0) ** 2
    edge_um = falls @ (_PROFILE_UM[1:] - _STEP_UM / 2) / max(falls.sum(), 1e-30)
    return float(np.clip(-edge_um, 0, _EDGE_UM))


def _profile(outline: shapely.Polygon, patch: Patch) -> np.ndarray:
    return _across(outline, patch, patch.density[..., 0].copy(), _PROFILE_UM).mean(axis=1)


def _across(outline: shapely.Polygon, patch: Patch, plane: np.ndarray, outwards_um: np.ndarray) -> np.ndarray:
    """Return the plane at each distance from the outline (rows), along 32 rays (columns)."""
    ring = shapely.get_coordinates(
        shapely.line_interpolate_point(outline.exterior, np.arange(32) / 32, normalized=True)
    )
    outward = ring - ring.mean(axis=0)
    outward /= patch.pixel_size_um * np.hypot(*outward.T)[:, None]
    places = (ring - patch.corner - 0.5 + outwards_um[:, None, None] * outward).astype(np.float32)
    return cv2.remap(plane, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def suitability(shapes: NDArray[np.object_], clear_share: np.ndarray, pixel_size_um: float) -> NDArray[np.float64]:
    """From 0 to 1. Circularity alone would put lymphocytes first, so size counts too."""
    size = np.minimum(shapely.area(shapes) * pixel_size_um**2 / _TUMOUR_AREA_UM2, 1)
    return circularity(shapes) * clear_share * size
