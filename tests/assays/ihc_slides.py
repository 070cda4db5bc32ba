"""H-DAB slides with known staining, and objects with known classes."""

import json

import cv2
import numpy as np
from scipy.spatial import KDTree

from tests.tissue import DAB, HEMATOXYLIN, scattered_nuclei


def stained(dab, size=(500, 500), wash=0.02, counterstain=0.6, hematoxylin=HEMATOXYLIN, light=(246, 244, 240), seed=0):
    """Return an image at 0.5 µm, the nuclei's centres, and the DAB of each, which is `dab(centres, rng)`."""
    amount, centres = scattered_nuclei(*size, spacing_um=13, seed=seed)
    rng = np.random.default_rng(seed)
    levels = np.broadcast_to(dab(centres, rng), len(centres))
    rows, columns = np.nonzero(amount > 0.01)
    brown = np.zeros(amount.shape)
    brown[rows, columns] = levels[KDTree(centres).query(np.column_stack([columns, rows]))[1]]
    texture = 1 + cv2.GaussianBlur(rng.normal(0, 1.0, amount.shape), None, 2)
    density = (counterstain * amount + 0.04 * texture)[..., None] * np.array(hematoxylin)
    density += (1.15 * brown * amount + wash * texture)[..., None] * DAB
    rgb = np.array(light) * 10**-density + rng.normal(0, 1.5, density.shape)
    return rgb.clip(0, 255).astype(np.uint8), centres, levels


def share(percent, level):
    """Stain this share of the nuclei, chosen at random."""
    return lambda centres, rng: level * (rng.permutation(len(centres)) < round(percent / 100 * len(centres)))


def recompressed(rgb, quality):
    encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1].copy()


def feature(shape, class_name=None, kind="annotation", **properties):
    properties |= {"objectType": kind} | ({"classification": class_name} if class_name else {})
    return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties}


def save_features(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return path
