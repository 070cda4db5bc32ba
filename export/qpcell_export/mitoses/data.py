"""The public mitosis data, as samples at 0.25 µm whose points are mitotic figures."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qpcell_export.public_data import image_path, read_image, read_patches, read_points, read_rows, split_rows
from qpcell_export.samples import Sample

PIXEL_SIZE_UM = 0.25
FIGURE_SETS = ("mitosis/ami_br", "mitosis/atnorm_md")
TISSUE_SETS = ("he/nuinsseg", "he/tnbc")
"""Nobody marked their few mitoses, so all of their tissue counts as none."""

Slides = dict[str, list[Sample]]
"""The samples of each case or organ, which share their staining."""


def figures(data: Path, name: str, split: str) -> Slides:
    """Return patches with a figure at the centre. Its class is 1 if it is atypical."""
    slides = defaultdict(list)
    for row, image in read_patches(data / name, split):
        patch = _sample(image, row, [int(row["size"]) / 2] * 2)
        slides[row["group"]].append(replace(patch, classes=np.array([int(row["atypical"])])))
    return slides


def tissue(data: Path, name: str, split: str) -> Slides:
    """Return the images of a nucleus set."""
    slides = defaultdict(list)
    for row in split_rows(data, name, split):
        slides[row["group"]].append(_sample(read_image(image_path(data, name, row)), row, []))
    return slides


def fields(data: Path, split: str) -> Slides:
    """Return MiDeSeC's whole fields. No model may learn from them, so its train fields count as `val`."""
    name, slides = "mitosis/midesec", {}
    for row in read_rows(data / name / "index.csv"):
        if row["split"].replace("train", "val") == split:
            points = read_points(data / name / f"points/{row['name']}.csv")
            slides[row["name"]] = [_sample(read_image(image_path(data, name, row)), row, points)]
    return slides


def training_slides(data: Path) -> Slides:
    sets = [figures(data, name, "train") for name in FIGURE_SETS]
    sets += [tissue(data, name, "train") for name in TISSUE_SETS]
    return {group: samples for slides in sets for group, samples in slides.items()}


def pooled(slides: Slides) -> list[Sample]:
    return [sample for samples in slides.values() for sample in samples]


def _sample(image: np.ndarray, row: dict[str, str], points: ArrayLike) -> Sample:
    zoom = PIXEL_SIZE_UM / float(row["mpp"])
    return Sample(image=image, zoom=zoom, points_xy=np.array(points).reshape(-1, 2), stain="he")
