"""How much an outline looks like a nucleus, whichever detector drew it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.classical.signal import Field
from qpcell.detectors.outlines import DIRECTIONS, Blobs

_EDGE_UM = 0.75
# A nucleus of this radius has half the confidence of a very large one.
_SMALL_RADIUS_UM = 2.0
_ROUGHNESS_WEIGHT = 6.0
_GAIN = 2.1


def confidence(blobs: Blobs, rays_px: NDArray[np.float64], field: Field) -> NDArray[np.float64]:
    """Return 0 to 1: high where the stain falls off all around a large, smooth outline."""
    if not len(rays_px):
        return np.empty(0)
    edge_px = _EDGE_UM * field.px_per_um
    inside, outside = (
        _stain_at(blobs.centres_px, (rays_px + shift).clip(min=0), field) for shift in (-edge_px, edge_px)
    )
    # By way of square roots, a weak edge all around counts for more than a strong one on one side.
    edge = np.sqrt((inside - outside).clip(min=0)).mean(axis=1, dtype=np.float64) ** 2
    size = 1 / (1 + (_SMALL_RADIUS_UM * field.px_per_um) ** 2 / (rays_px**2).mean(axis=1))
    # An ellipse needs little beyond the second harmonic.
    roughness = np.linalg.norm(np.fft.rfft(rays_px)[:, 3:], axis=1) / rays_px.sum(axis=1)
    return np.tanh(_GAIN * np.sqrt(edge * blobs.mean) * size * np.exp(-_ROUGHNESS_WEIGHT * roughness))


def _stain_at(centres_px: NDArray[np.float64], rays_px: NDArray[np.float64], field: Field) -> NDArray[np.float32]:
    # On a binary grid, float32 holds the same point wherever the tile starts.
    x, y = (
        (np.rint((centres_px[:, [axis]] - 0.5 + rays_px * DIRECTIONS[:, axis]) * 32) / 32).astype(np.float32)
        for axis in (0, 1)
    )
    # OpenCV takes at most 32,766 rows at once.
    blocks = [slice(start, start + 32_000) for start in range(0, len(x), 32_000)]
    return np.concatenate(
        [cv2.remap(field.stain, x[rows], y[rows], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for rows in blocks]
    )
