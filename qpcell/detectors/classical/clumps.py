"""Splitting a mask of touching nuclei."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.classical.filters import Mask, Plane, blurred, square, tidied
from qpcell.detectors.classical.signal import Field

Labels = NDArray[np.int32]
"""0 is background. Not every number need be used."""

GRID_PX = 16
"""Ties are broken by position on a grid of this period, so images must start at multiples of it."""

_LARGEST_HOLE_UM2 = 50.0
_DEPTH_SMOOTHING_UM = 0.5
_SPACING_UM = 1.5


def split_clumps(mask: Mask, field: Field) -> Labels:
    """Fill the mask's holes, and cut it at its necks."""
    px_per_um = field.px_per_um
    mask = tidied(mask, _LARGEST_HOLE_UM2 * px_per_um**2)
    depth_px = np.asarray(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5), np.float32)
    return basins(blurred(depth_px, _DEPTH_SMOOTHING_UM * px_per_um), mask, _SPACING_UM * px_per_um)


def basins(height: Plane, mask: Mask, spacing_px: float) -> Labels:
    """Label each pixel of the mask by the peak that it climbs to. Of peaks within `spacing_px`, the highest takes all.

    This is the watershed by steepest ascent. Unlike flooding it has no queue, so a pixel's label depends only on
    what is near it, and it runs as a few whole-array operations.
    """
    rows, columns = mask.shape
    at = np.flatnonzero(mask)
    # With a pixel's place on the grid in the last byte of its height, a dilation also says where its maximum is.
    keys = (np.maximum(height, 0) + np.float32(2)) * mask + np.float32(1)
    grid_y, grid_x = (np.arange(side).astype(np.uint8) % GRID_PX for side in mask.shape)
    places = grid_y[:, None] * GRID_PX + grid_x
    bits = keys.view(np.int32)
    bits &= ~0xFF
    bits |= places
    own = places.take(at)
    row_of = np.empty(mask.size, np.intp)
    row_of[at] = np.arange(len(at))

    def highest(of: slice | NDArray[np.intp], radius_px: float) -> NDArray[np.intp]:
        dilated = np.asarray(cv2.dilate(keys, square(min(radius_px, GRID_PX // 2 - 1))))
        found = dilated.view(np.int32).take(at[of]).astype(np.uint8)
        # Differences of four bits, with their signs.
        down = ((found & 0xF0) - (own[of] & 0xF0)).view(np.int8) >> 4
        across = ((found - own[of]) << 4).view(np.int8) >> 4
        return row_of.take(at[of] + (down * np.int32(columns) + across))

    uphill = highest(slice(None), 1)
    peaks = np.flatnonzero(uphill == np.arange(len(at)))
    uphill[peaks] = highest(peaks, spacing_px)
    while not np.array_equal(further := uphill.take(uphill), uphill):
        uphill = further.take(further)
    numbers = np.zeros(len(at), np.int32)
    numbers[peaks] = np.arange(1, len(peaks) + 1)
    labels = np.zeros((rows, columns), np.int32)
    labels.ravel()[at] = numbers.take(uphill)
    return labels
