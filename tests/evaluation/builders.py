"""Random nuclei, and the scores worked out the slow, dense way."""

import json
import subprocess
import sys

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


def scattered(count, rng, spacing=40.0):
    """Points that keep well apart."""
    side = int(np.ceil(count**0.5))
    return (np.indices((side, side)).reshape(2, -1).T[:count] + 1 + rng.uniform(-0.15, 0.15, (count, 2))) * spacing


def feature(shape, kind="detection", class_name=None, nucleus=None):
    properties = {"objectType": kind} | ({"classification": {"name": class_name}} if class_name else {})
    extra = {"nucleusGeometry": nucleus.__geo_interface__} if nucleus else {}
    return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties} | extra


def square(x, y, side=10):
    return shapely.box(x - side / 2, y - side / 2, x + side / 2, y + side / 2)


def write_geojson(path, features, provenance=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = {"type": "FeatureCollection"} | ({"qpcell": provenance} if provenance else {})
    path.write_text(json.dumps(head | {"features": list(features)}), encoding="utf-8")
    return path


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")
    return path


def painted_field(centres, side, rng):
    """An H&E-like picture at 0.5 µm with a round nucleus on each centre."""
    y, x = np.indices((side, side)) + 0.5
    nearest = np.min([np.hypot(x - at_x, y - at_y) for at_x, at_y in centres], axis=0)
    nucleus = np.clip(8.5 - nearest, 0, 1)[..., None]
    pixels = (1 - nucleus) * (232, 185, 212) + nucleus * (85, 55, 140) + rng.normal(0, 4, (side, side, 1))
    return pixels.clip(0, 255).astype(np.uint8)


def run_qpcell(*arguments):
    command = [sys.executable, "-X", "utf8", "-m", "qpcell", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")
