"""The decoder of qpcell's own networks: a centre, a confidence and a fan of rays for each candidate."""

import numpy as np
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries, ranges

_SHORTEST_RAY_PX = 0.5


def star_polygons(
    centres_px: NDArray[np.floating], rays_px: NDArray[np.floating], confidence: NDArray[np.floating], threshold: float
) -> tuple[Geometries, NDArray[np.int64]]:
    """Return the outlines of the confident candidates, and which candidates they are.

    A centre inside a stronger candidate's outline is dropped whether or not that one survives, so that
    no chain of decisions reaches beyond a tile's halo.
    """
    kept = np.flatnonzero((confidence >= threshold) & np.isfinite(rays_px).all(axis=1))
    centres = centres_px[kept].astype(np.float64)
    rays = np.maximum(rays_px[kept], _SHORTEST_RAY_PX)
    free = ~_covered(centres, rays, confidence[kept])
    angles = np.arange(rays.shape[1]) * (2 * np.pi / rays.shape[1])
    vertices = np.stack(
        [centres[free, :1] + rays[free] * np.cos(angles), centres[free, 1:] + rays[free] * np.sin(angles)], axis=-1
    )
    return Geometries.from_vertices(vertices), kept[free]


def _covered(
    centres: NDArray[np.float64], rays: NDArray[np.floating], confidence: NDArray[np.floating]
) -> NDArray[np.bool_]:
    reach = rays.max(axis=1)
    by_y = np.argsort(centres[:, 1], kind="stable")
    x, y = centres.T.copy()
    first, last = np.searchsorted(y[by_y], [y - reach, y + reach])
    strong, weak = np.repeat(np.arange(len(centres)), last - first), by_y[ranges(first, last - first)]
    near = np.abs(x[weak] - x[strong]) < reach[strong]
    strong, weak = strong[near], weak[near]

    dx, dy = x[weak] - x[strong], y[weak] - y[strong]
    position = np.arctan2(dy, dx) * (rays.shape[1] / (2 * np.pi))
    ray = np.floor(position).astype(np.int64)
    outline = rays[strong, ray] + (position - ray) * (rays[strong, ray + 1] - rays[strong, ray])
    wins = (confidence[strong] > confidence[weak]) | ((confidence[strong] == confidence[weak]) & (strong < weak))
    covered = np.zeros(len(centres), bool)
    covered[weak[wins & (np.hypot(dx, dy) < outline)]] = True
    return covered
