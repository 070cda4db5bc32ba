"""Accuracy and robustness of the bundled models, through `qpcell.detect` with default settings.

Run `python -m benchmarks.accuracy [--split val]`. Only `val` may guide a choice; `test` is for reporting.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

import qpcell
from benchmarks.harness import DATA, print_table
from qpcell.evaluation.scores import Counts, OutlineCounts, score_outlines, score_points
from qpcell.objects.geometry import Geometries
from qpcell_export.public_data import PIXEL_SIZE_UM, image_path, read_sample, split_rows
from qpcell_export.samples import HIT_DISTANCE_UM

BRIGHTFIELD_SETS = ("he/monuseg", "he/tnbc", "he/nuinsseg", "ihc/endonuke", "ihc/kinet", "ihc/bcdata")
FLUORESCENCE_SETS = ("fluo/bsst265", "fluo/dsb2018", "fluo/pecot_polyps")
PARTLY_LABELLED_SETS = ("ihc/bcdata",)
ROBUSTNESS_SETS = ("he/monuseg", "he/tnbc", "ihc/endonuke")


@dataclass(frozen=True)
class Fault:
    """A change to an image, given its pixel size, or to the pixel size that is stated."""

    change: Callable[[np.ndarray, float], np.ndarray] = lambda image, pixel_um: image
    pixel_size_factor: float = 1.0


def jpeg_70(image: np.ndarray, pixel_um: float) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return np.atleast_3d(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))[..., ::-1]


def stained(strength: float) -> Fault:
    """Optical density is the logarithm of transmission, so more stain is a power of it. Fluorescence is a multiple."""

    def change(image: np.ndarray, pixel_um: float) -> np.ndarray:
        changed = image * strength if image.shape[2] == 1 else 255 * (image / 255) ** strength
        return np.rint(changed).clip(0, 255).astype(np.uint8)

    return Fault(change)


FAULTS = {
    "JPEG quality 70": Fault(jpeg_70),
    "pixel size 20 % too small": Fault(pixel_size_factor=0.8),
    "pixel size 20 % too large": Fault(pixel_size_factor=1.2),
    "half the stain": stained(0.5),
    "1.5 times the stain": stained(1.5),
    "defocus, sigma 0.5 µm": Fault(lambda image, pixel_um: cv2.GaussianBlur(image, (0, 0), 0.5 / pixel_um)),
}


def score(name: str, split: str, model: str | None, fault: Fault | None = None) -> Counts | None:
    """Pool a split's images."""
    scores = image_scores(name, split_rows(DATA, name, split), model, fault)
    return sum(scores[1:], scores[0]) if scores else None


def image_scores(name: str, rows: list[dict[str, str]], model: str | None, fault: Fault | None = None) -> list[Counts]:
    """Only the pixel size is given, and only where the set has one. A fault needs one, so the labels then set it."""
    scores = []
    for row in rows:
        truth = read_sample(DATA, name, row)
        pixel_um = float(row["mpp"] or PIXEL_SIZE_UM / truth.zoom)
        slide, stated_um = image_path(DATA, name, row), pixel_um if row["mpp"] else None
        if fault:
            slide, stated_um = fault.change(truth.image, pixel_um).squeeze(), pixel_um * fault.pixel_size_factor
        try:
            nuclei = qpcell.detect(slide, model=model, pixel_size_um=stated_um).table().nucleus
        except qpcell.InputError as error:
            print(f"{row['name']} counts as no nuclei: {error}", file=sys.stderr)
            nuclei = Geometries.missing(0)
        if truth.labels is None:
            scores.append(score_points(nuclei.centroids(), truth.points_xy, HIT_DISTANCE_UM / pixel_um))
        else:
            scores.append(score_outlines(nuclei, truth.labels))
    return scores


def accuracy_row(name: str, model: str, counts: Counts) -> list[object]:
    whole = name not in PARTLY_LABELLED_SETS
    pq = counts.pq if isinstance(counts, OutlineCounts) else None
    figures = [counts.f1 if whole else None, pq, counts.precision if whole else None, counts.recall]
    return [name, model, counts.truth, *("" if figure is None else f"{figure:.3f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--brightfield", nargs="*", default=["brightfield", "brightfield-accurate"], metavar="MODEL")
    parser.add_argument("--fluorescence", nargs="*", default=["fluorescence"], metavar="MODEL")
    parser.add_argument("--no-robustness", action="store_true")
    asked = parser.parse_args()

    def accuracy() -> Iterator[list[object]]:
        for sets, models in ((BRIGHTFIELD_SETS, asked.brightfield), (FLUORESCENCE_SETS, asked.fluorescence)):
            for name in sets:
                for model in models:
                    # The defaults are left to be chosen, so that a mistaken stain counts against them.
                    if counts := score(name, asked.split, None if model in ("brightfield", "fluorescence") else model):
                        yield accuracy_row(name, model, counts)

    def robustness(sets: list[str], models: list[str]) -> Iterator[list[object]]:
        for model in models:
            plain = {name: score(name, asked.split, model, Fault()).f1 for name in sets}
            for label, fault in FAULTS.items():
                changes = [score(name, asked.split, model, fault).f1 - plain[name] for name in sets]
                yield [model, label, *(f"{change:+.3f}" for change in changes)]

    print_table(["set", "model", "nuclei", "F1", "PQ", "precision", "recall"], accuracy())
    for sets, models in ((ROBUSTNESS_SETS, asked.brightfield), (FLUORESCENCE_SETS, asked.fluorescence)):
        if models and not asked.no_robustness:
            present = [name for name in sets if split_rows(DATA, name, asked.split)]
            print_table(["model", "change in F1 with", *present], robustness(present, models))


if __name__ == "__main__":
    main()
