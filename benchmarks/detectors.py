"""Every detector, classical and ONNX: python -m benchmarks.detectors [PART[=MODEL,...]...]

Parts: accuracy, field, slide. With no model named, a part runs on every detector; `slide` on watershed alone.
"""

import csv
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

import qpcell
from benchmarks.harness import DATA, chosen_parts, print_table
from benchmarks.main_job import NUCLEI_ONLY, benchmark_slide, time_detect
from benchmarks.peers import qupath_seconds
from qpcell.detectors.catalogue import BUNDLED, CLASSICAL, load_model
from qpcell.evaluation.scores import Counts, OutlineCounts, score_outlines, score_points
from qpcell_export.samples import HIT_DISTANCE_UM

SETS = {
    "MoNuSeg": ("he/monuseg", "he"),
    "EndoNuke": ("ihc/endonuke", "hdab"),
    "S-BSST265": ("fluo/bsst265", "fluorescence"),
}
EVERY_MODEL = [*BUNDLED, *CLASSICAL, "region:mode=low", "region:mode=high", "region+edge", "watershed+dog+edge@2"]


@dataclass(frozen=True)
class Example:
    pixels: np.ndarray
    pixel_size_um: float
    truth: np.ndarray
    """A label image, or rows of x and y."""
    outlined: bool


def read_example(folder: Path, row, stain):
    pixels = cv2.imread(next((folder / "images").glob(f"{row['name']}.*")), cv2.IMREAD_UNCHANGED)
    pixels = pixels if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., 2::-1])
    if row["mpp"]:
        pixel_size_um = float(row["mpp"])
    else:
        # Estimated once, from the image alone, so that the times below are the detector's and not the estimate's.
        provenance = qpcell.detect(pixels, stain=stain, nuclei_only=True, measurements=False).provenance
        pixel_size_um = load_model(provenance["model"]["name"]).pixel_size_um / provenance["settings"]["downsample"][0]
    if labels := next((folder / "labels").glob(f"{row['name']}.*"), None):
        return Example(pixels, pixel_size_um, cv2.imread(labels, cv2.IMREAD_UNCHANGED), True)
    with (folder / "points" / f"{row['name']}.csv").open() as file:
        points = [(float(point["x"]), float(point["y"])) for point in csv.DictReader(file)]
    return Example(pixels, pixel_size_um, np.reshape(points, (-1, 2)), False)


@cache
def examples(name):
    folder, stain = SETS[name]
    with (DATA / folder / "split.csv").open() as file:
        return [read_example(DATA / folder, row, stain) for row in csv.DictReader(file) if row["split"] == "test"]


def suits(model, stain):
    return model not in BUNDLED or (load_model(model).card.input == "nuclear") == (stain == "fluorescence")


def score(model, name):
    """Return the pooled F1, and the images' own pixels per second of processor time."""
    stain = SETS[name][1]
    if not suits(model, stain):
        return "", ""
    options = {"model": model, "stain": stain, "nuclei_only": True, "measurements": False, "workers": 1}
    counts, seconds = [], []
    for example in examples(name)[:1] + examples(name):
        start = time.process_time()
        nuclei = qpcell.detect(example.pixels, pixel_size_um=example.pixel_size_um, **options).table().geometry
        seconds.append(time.process_time() - start)
        if example.outlined:
            counts.append(score_outlines(nuclei, example.truth))
        else:
            counts.append(score_points(nuclei.centroids(), example.truth, HIT_DISTANCE_UM / example.pixel_size_um))
    # The first run only warms up.
    pooled = sum(counts[1:], OutlineCounts() if example.outlined else Counts())
    megapixels = sum(np.prod(example.pixels.shape[:2]) for example in examples(name)) / 1e6
    return f"{pooled.f1:.3f}", f"{megapixels / sum(seconds[1:]):.1f}"


def accuracy(*models):
    header = ["detector", *(column for name in SETS for column in (f"{name} F1", "Mpx/s"))]
    rows = ([model, *(cell for name in SETS for cell in score(model, name))] for model in models or EVERY_MODEL)
    print_table(header, rows)


def field(*models):
    """The field of the Ki-67 study: 4080 x 3072 px of H-DAB at 0.25 µm, in a warm process."""
    with qpcell.open_slide(benchmark_slide("hdab", 6144)) as slide:
        pixels = cv2.resize(slide.read(0, 0, 2040, 1536), (4080, 3072), interpolation=cv2.INTER_CUBIC)

    def fastest(model, **options):
        seconds = []
        while len(seconds) < 5 and sum(seconds) < 3:
            start = time.perf_counter()
            cells = qpcell.detect(pixels, model=model, pixel_size_um=0.25, **options)
            seconds.append(time.perf_counter() - start)
        return f"{min(seconds):.2f}", len(cells)

    rows = (
        (model, fastest(model, nuclei_only=True, measurements=False)[0], *fastest(model))
        for model in models or EVERY_MODEL
        if suits(model, "hdab")
    )
    print_table(["4080 x 3072 px field", "nuclei only, s", "cells and measurements, s", "cells"], rows)


def slide(*models):
    """The whole command, from start to exit."""

    def rows():
        for model in models or ["watershed"]:
            for stain in ("he", "hdab"):
                for job, options in [("cells", []), ("nuclei", NUCLEI_ONLY)]:
                    ours = time_detect(benchmark_slide(stain, 6144), "--model", model, *options, repeats=2).seconds
                    theirs = round(qupath_seconds(benchmark_slide(stain, 6144), stain, job), 1)
                    yield f"{model}, {stain}, {job}", f"{ours:.2f}", theirs, f"{theirs / ours:.1f}"

    print_table(["6144 px slide", "qpcell s", "QuPath s", "times as fast"], rows())


def main():
    cv2.setNumThreads(1)  # as the command does
    for part in chosen_parts(accuracy, field, slide):
        part()


if __name__ == "__main__":
    main()
