"""Small slides with known nuclei, and one of real tissue."""

import json
from importlib import resources

import cv2
import numpy as np
import tifffile

HEMATOXYLIN, EOSIN, DAB = np.array([[0.65, 0.70, 0.29], [0.2159, 0.8012, 0.5581], [0.27, 0.57, 0.78]])
COUNTERSTAINS = {"he": 0.2 * EOSIN, "hdab": 0.15 * DAB, "haematoxylin": 0.05 * HEMATOXYLIN}


def scattered_nuclei(width, height, pixel_um=0.5, spacing_um=16, seed=0):
    """Return an image of how much nucleus each pixel holds, from 0 to 1, and the centres in pixels."""
    rng = np.random.default_rng(seed)
    step = spacing_um / pixel_um
    grid = np.mgrid[0.7 * step : width - 0.6 * step : step, 0.7 * step : height - 0.6 * step : step].reshape(2, -1).T
    centres = grid + rng.uniform(-0.15, 0.15, grid.shape) * step
    amount = np.zeros((height, width), np.uint8)
    for centre in centres:
        axes = rng.uniform([3.4, 2.6], [4.2, 3.2]) / pixel_um - 0.5  # OpenCV draws half a pixel wide
        position, size = np.rint((centre - 0.5) * 16).astype(int).tolist(), np.rint(axes * 16).astype(int).tolist()
        cv2.ellipse(amount, position, size, rng.uniform(0, 180), 0, 360, int(rng.uniform(190, 255)), -1, cv2.LINE_AA, 4)
    chromatin = cv2.GaussianBlur(rng.normal(0, 0.2 / pixel_um, amount.shape), None, 0.5 / pixel_um)
    return cv2.GaussianBlur(amount / 255 * (1 + chromatin), None, 0.3 / pixel_um).clip(0), centres


def brightfield(width=400, height=300, stain="he", strength=1.0, **layout):
    amount, centres = scattered_nuclei(width, height, **layout)
    rng = np.random.default_rng(1)
    stroma = 1 + cv2.GaussianBlur(rng.normal(0, 1.0, amount.shape), None, 2)
    density = (0.8 * amount + 0.03)[..., None] * HEMATOXYLIN
    density += (stroma * (1 - amount).clip(0))[..., None] * COUNTERSTAINS[stain]
    return (248 * 10 ** (-strength * density) + rng.normal(0, 1, density.shape)).clip(0, 255).astype(np.uint8), centres


def fluorescence(width=400, height=300, brightness=3000, **layout):
    amount, centres = scattered_nuclei(width, height, **layout)
    return np.random.default_rng(1).poisson(100 + brightness * amount).astype(np.uint16), centres


def real_tissue():
    """scikit-image's 512 px sample of colon glands, stained H-DAB, at about 0.5 µm per pixel."""
    encoded = np.frombuffer(resources.files("skimage").joinpath("data", "ihc.png").read_bytes(), np.uint8)
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1].copy()


def save_slide(path, pixels, pixel_um=0.5, channel_names=None):
    """Write a tiled OME-TIFF from an array of (height, width) or (height, width, channel)."""
    metadata = {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um} if pixel_um else {}
    if channel_names:
        pixels, metadata = np.moveaxis(pixels, 2, 0), metadata | {"axes": "CYX", "Channel": {"Name": channel_names}}
    photometric = "rgb" if pixels.ndim == 3 and not channel_names else "minisblack"
    tifffile.imwrite(path, pixels, ome=True, tile=(128, 128), photometric=photometric, metadata=metadata)
    return path


def save_regions(path, *regions):
    """Write annotations as QuPath does, from pairs of a shapely geometry and a class or None."""
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {"objectType": "annotation"} | ({"classification": name} if name else {}),
        }
        for shape, name in regions
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return path
