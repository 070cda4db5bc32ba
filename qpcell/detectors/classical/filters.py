"""Operations on one plane of an image. Lengths are in pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]


def blurred(plane: Plane, sigma_px: float) -> Plane:
    side = 2 * max(round(3 * sigma_px), 1) + 1
    return np.asarray(cv2.GaussianBlur(plane, (side, side), sigma_px), np.float32)


def gradient(plane: Plane) -> tuple[Plane, Plane]:
    """Return the change per pixel along x and along y."""
    across, down = (cv2.Sobel(plane, cv2.CV_32F, *order, scale=1 / 8) for order in [(1, 0), (0, 1)])
    return np.asarray(across, np.float32), np.asarray(down, np.float32)


def nearby_peak(plane: Plane, radius_px: float) -> Plane:
    """Return a smooth surface through the highest values within about `radius_px`."""
    return blurred(np.asarray(cv2.dilate(plane, square(radius_px)), np.float32), radius_px / 2)


def square(radius_px: float) -> NDArray[np.uint8]:
    return np.ones((2 * max(round(radius_px), 1) + 1,) * 2, np.uint8)


def tidied(mask: Mask, largest_hole_px: float) -> Mask:
    """Fill holes of up to that area, then take away whatever is under three pixels wide."""
    gaps = cv2.connectedComponents((~mask).view(np.uint8), connectivity=4)[1].astype(np.intp)
    filled = np.bincount(gaps.ravel()) <= largest_hole_px
    filled[0] = True
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return np.asarray(cv2.morphologyEx(filled.take(gaps).view(np.uint8), cv2.MORPH_OPEN, cross)).view(bool)


def otsu_thresholds(values: Plane, classes: int) -> list[float]:
    """Return the thresholds between that many classes; zeros if the values are too alike to have them."""
    from skimage.filters import threshold_multiotsu

    counts, edges = np.histogram(values, 128)
    if np.count_nonzero(counts) < classes:
        return [0.0] * (classes - 1)
    return threshold_multiotsu(classes=classes, hist=(counts, edges[1:])).tolist()


def segment_means(segments: NDArray[np.integer], plane: Plane) -> NDArray[np.float64]:
    """Return at each pixel the mean of the plane over the pixel's segment."""
    owners = segments.ravel()
    return (np.bincount(owners, plane.ravel()) / np.maximum(np.bincount(owners), 1)).take(segments)
