"""Random nuclei, and the scores worked out the slow, dense way."""

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment

from qpcell.objects.geometry import Geometries


def stars(centres, rng, radius=6.0):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    rays = radius * rng.uniform(0.75, 1.25, (len(centres), 12, 1))
    return Geometries.from_vertices(np.reshape(centres, (-1, 1, 2)) + rays * np.c_[np.cos(angles), np.sin(angles)])


def masks_of(geometries, shape):
    y, x = np.indices(shape) + 0.5
    return np.array([shapely.contains_xy(each, x, y) for each in geometries.to_shapely()], bool).reshape(-1, *shape)


def labels_of(geometries, shape):
    labels = np.zeros(shape, np.uint32)
    for number, mask in enumerate(masks_of(geometries, shape), 1):
        labels[mask] = number * 1000
    return labels


def masks_in(labels):
    return labels == np.unique(labels[labels > 0])[:, None, None]


def dense_scores(shared, predicted_areas, truth_areas, min_iou):
    """Return hits, PQ and AJI from a full matrix of shared areas."""
    union = predicted_areas[:, None] + truth_areas - shared
    iou = shared / np.maximum(union, 1e-9)
    paired = iou[linear_sum_assignment((iou >= min_iou) * (1000 + iou), maximize=True)]
    paired = paired[paired >= min_iou]
    above = below = 0.0
    used = set()
    for true in range(len(truth_areas)):
        best = iou[:, true].argmax()
        if iou[best, true] > 0:
            used.add(best)
            above, below = above + shared[best, true], below + union[best, true]
        else:
            below += truth_areas[true]
    below += sum(area for index, area in enumerate(predicted_areas) if index not in used)
    return len(paired), 2 * paired.sum() / sum(shared.shape), above / below
