"""The public data that the bundled models learn from, and the images that choose between models."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.onnx.card import DataCredit
from qpcell.errors import InputError
from qpcell_export.samples import Sample, Stain

PIXEL_SIZE_UM = 0.5
_NUCLEUS_AREA_PX = {"he": 110, "fluo": 170}
"""Images of unknown scale are zoomed until their median nucleus has this area."""
_STAINS: dict[str, Stain] = {"he": "he", "ihc": "ihc", "fluo": "fluorescence"}

_DSB2018 = DataCredit("Data Science Bowl 2018 (BBBC038)", "CC0", "Caicedo et al., Nature Methods 16, 2019")
CREDITS = {
    "he/nuinsseg": DataCredit("NuInsSeg", "CC BY 4.0", "Mahbod et al., Scientific Data 11:295, 2024"),
    "he/tnbc": DataCredit("TNBC nuclei", "CC BY 4.0", "Naylor et al., IEEE TMI 38(2), 2019"),
    "he/dsb2018": _DSB2018,
    "fluo/dsb2018": _DSB2018,
    "fluo/bsst265": DataCredit("S-BSST265", "CC0", "Kromp et al., Scientific Data 7:262, 2020"),
    "ihc/endonuke": DataCredit("EndoNuke", "CC BY 4.0", "Naumov et al., Data 7(6):75, 2022"),
    "ihc/deepliif": DataCredit(
        "DeepLIIF (Bladder1, Lung1)", "CC BY 4.0", "Ghahremani et al., Nature Machine Intelligence 4, 2022"
    ),
    "mitosis/ami_br": DataCredit("AMi-Br (pixels only)", "MIT", "Bertram et al., BVM 2025"),
    "mitosis/atnorm_md": DataCredit(
        "AtNorM-MD (pixels only)", "MIT", "Banerjee et al., arXiv:2506.21444; Aubreville et al., Sci Data 2023"
    ),
}
"""Every set whose licence lets a bundled model learn from it."""

_HELD_OUT_GROUPS = {"human_cardia", "human_pylorus", "mouse_femur", "patient02", "patient05"}
_HELD_OUT_EVERY = {"ihc/endonuke": 8, "fluo/dsb2018": 10, "fluo/bsst265": 6}
"""These sets name no slides, so single images are held out."""


def training_samples(data: Path, name: str) -> list[Sample]:
    """Return a set's train split, less the images held out for validation."""
    if name not in CREDITS:
        raise InputError(f"Bundled models may not learn from {name}. Choose from {', '.join(CREDITS)}.")
    if name.startswith("mitosis/"):
        return list(_mosaics(data / name))
    samples = [read_sample(data, name, row).reduced(2) for row in split_rows(data, name, "train")]
    # The square root keeps both crowded and nearly empty images in play.
    return [replace(sample, weight=np.sqrt(_count(sample) + 4)) for sample in samples]


def validation_samples(data: Path, name: str) -> list[Sample]:
    """Return a set's val split, or the part of its train split that no model learns from."""
    return [read_sample(data, name, row).reduced(3) for row in split_rows(data, name, "val")]


def split_rows(data: Path, name: str, split: str) -> list[dict[str, str]]:
    """Return the rows of a set's split.csv in `train`, `val` or `test`. Held-out images count as `val`."""
    rows = read_rows(data / name / "split.csv")
    every = _HELD_OUT_EVERY.get(name)
    for index, row in enumerate(row for row in rows if row["split"] == "train"):
        if row["group"] in _HELD_OUT_GROUPS or (every and index % every == 1):
            row["split"] = "val"
    return [row for row in rows if row["split"] == split]


def image_path(data: Path, name: str, row: dict[str, str]) -> Path:
    return _file_named(data / name / "images", row["name"])


def read_rows(path: Path) -> list[dict[str, str]]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Give the folder of public data with --data or QPCELL_DATA.")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_sample(data: Path, name: str, row: dict[str, str]) -> Sample:
    """Read the image in one row of a set's split.csv, at full resolution."""
    family, folder = name.split("/")[0], data / name
    path = image_path(data, name, row)
    image = _nuclear_channel(read_image(path, cv2.IMREAD_ANYDEPTH)) if family == "fluo" else read_image(path)
    stain = "other" if row["group"].startswith("grey") else _STAINS[family]
    sample = Sample(image=image, stain=stain, zoom=PIXEL_SIZE_UM / float(row["mpp"] or "nan"))
    if not (folder / "labels").is_dir():
        return replace(sample, points_xy=read_points(folder / f"points/{row['name']}.csv") + 0.5)
    labels = read_image(_file_named(folder / "labels", row["name"]), cv2.IMREAD_UNCHANGED)
    if not row["mpp"]:
        areas = np.unique(labels[labels > 0], return_counts=True)[1]
        sample = replace(sample, zoom=float(np.sqrt(np.median(areas) / _NUCLEUS_AREA_PX[family])))
    return replace(sample, labels=labels)


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR_RGB) -> NDArray:
    return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), flags))


def read_patches(folder: Path, split: str) -> Iterator[tuple[dict[str, str], NDArray[np.uint8]]]:
    """Yield the rows of a mitosis set's index.csv, each with the patch that it places on a sheet."""
    sheet = cache(lambda name: read_image(folder / name))
    for row in read_rows(folder / "index.csv"):
        if row["split"] == split:
            x, y, side = int(row["x0"]), int(row["y0"]), int(row["size"])
            yield row, sheet(row["sheet"])[y : y + side, x : x + side]


def read_points(path: Path) -> NDArray[np.float64]:
    return np.array([(float(point["x"]), float(point["y"])) for point in read_rows(path)]).reshape(-1, 2)


def _file_named(folder: Path, name: str) -> Path:
    if path := next(folder.glob(f"{name}.*"), None):
        return path
    raise InputError(f"{folder} has no file for {name}. Complete the folder of public data.")


def _count(sample: Sample) -> int:
    if sample.labels is not None:
        return int(sample.labels.max())
    return 0 if sample.points_xy is None else len(sample.points_xy)


def _nuclear_channel(plane: NDArray) -> NDArray[np.uint8]:
    low, high = np.percentile(plane, [1, 99.8])
    return np.clip((plane - low) * (204 / max(high - low, 8)), 0, 255).round().astype(np.uint8)[..., None]


def _mosaics(folder: Path) -> Iterator[Sample]:
    """Patches around mitoses are too small to crop, so nine of one case make an unlabelled image."""
    cases = defaultdict(list)
    for entry, patch in read_patches(folder, "train"):
        cases[entry["group"]].append(patch)
    for patches in cases.values():
        for start in range(0, len(patches), 9):
            nine = [np.rot90(patches[(start + index) % len(patches)], index // len(patches)) for index in range(9)]
            image = np.vstack([np.hstack(nine[row : row + 3]) for row in (0, 3, 6)])
            unknown = np.zeros(image.shape[:2], bool)
            yield Sample(image=image, zoom=2, labelled=unknown, stain="he", weight=min(len(patches) - start, 9))
