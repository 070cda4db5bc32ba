"""The public mitosis data, as samples at 0.25 µm whose points are mitotic figures."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from qpcell_export.public_data import image_path, read_rows, split_rows
from qpcell_export.samples import Sample

PIXEL_SIZE_UM = 0.25
FIGURE_SETS = ("mitosis/ami_br", "mitosis/atnorm_md")
TISSUE_SETS = ("he/nuinsseg", "he/tnbc")
"""Nobody marked their few mitoses, so all of their tissue counts as none."""

Slides = dict[str, list[Sample]]
"""The samples of each case or organ, which share their staining."""


def figures(data: Path, name: str, split: str) -> Slides:
    """Return patches with a figure at the centre. Its class is 1 if it is atypical."""
    sheet = cache(lambda file: _read(data / name / file))
    slides = defaultdict(list)
    for row in read_rows(data / name / "index.csv"):
        if row["split"] == split:
            x, y, side = int(row["x0"]), int(row["y0"]), int(row["size"])
            patch = _sample(sheet(row["sheet"])[y : y + side, x : x + side], row, [(side / 2, side / 2)])
            slides[row["group"]].append(replace(patch, classes=np.array([int(row["atypical"])])))
    return slides


def tissue(data: Path, name: str, split: str) -> Slides:
    """Return the images of a nucleus set."""
    slides = defaultdict(list)
    for row in split_rows(data, name, split):
        slides[row["group"]].append(_sample(_read(image_path(data, name, row)), row, []))
    return slides


def fields(data: Path, split: str) -> Slides:
    """Return MiDeSeC's whole fields. No model may learn from them, so its train fields count as `val`."""
    name, slides = "mitosis/midesec", {}
    for row in read_rows(data / name / "index.csv"):
        if row["split"].replace("train", "val") == split:
            points = [(float(at["x"]), float(at["y"])) for at in read_rows(data / name / f"points/{row['name']}.csv")]
            slides[row["name"]] = [_sample(_read(image_path(data, name, row)), row, points)]
    return slides


def training_slides(data: Path) -> Slides:
    sets = [figures(data, name, "train") for name in FIGURE_SETS] + [
        tissue(data, name, "train") for name in TISSUE_SETS
    ]
    return {group: samples for slides in sets for group, samples in slides.items()}


def pooled(slides: Slides) -> list[Sample]:
    return [sample for samples in slides.values() for sample in samples]


def _sample(image: np.ndarray, row: dict[str, str], points: list[tuple[float, float]]) -> Sample:
    zoom = PIXEL_SIZE_UM / float(row["mpp"])
    return Sample(image=image, zoom=zoom, points_xy=np.array(points).reshape(-1, 2), stain="he")


def _read(path: Path) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB))
