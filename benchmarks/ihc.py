"""`qpcell ihc` against marked cells, under changes to a field, and beside QuPath: python -m benchmarks.ihc [PART]"""

import csv
import json
import logging
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import qpcell
from benchmarks.harness import DATA, QPCELL, chosen_parts, print_table, run_timed
from benchmarks.main_job import benchmark_slide
from benchmarks.peers import qupath_seconds
from qpcell_export.samples import HIT_DISTANCE_UM
from tests.assays.ihc_slides import recompressed, share, stained

KI67_FIELD = DATA / "formats/slides/OS-2-ndpi.ome.tif"


def marked_images(name, split):
    folder = DATA / "ihc" / name
    for row in csv.DictReader((folder / "split.csv").read_text().splitlines()):
        if row["split"] == split:
            marks = csv.DictReader((folder / "points" / f"{row['name']}.csv").read_text().splitlines())
            marks = [each for each in marks if each["class"] in ("positive", "negative")]
            xy = np.array([[float(each["x"]), float(each["y"])] for each in marks])
            image = next((folder / "images").glob(f"{row['name']}.*"))
            yield image, float(row["mpp"]), xy, np.array([each["class"] == "positive" for each in marks])


def accuracy(sets=(("bcdata", "test"), ("kinet", "test"))):
    def row(name, split, rule, options):
        called, truth, overall, marked, poor = [], [], [], [], []
        for image, pixel_um, xy, positive in marked_images(name, split):
            result = qpcell.ihc(image, marker="ki67", pixel_size_um=pixel_um, **options)
            cells = result.objects.table()
            apart = cdist(cells.nucleus.centroids(), xy) * pixel_um
            ours, theirs = linear_sum_assignment(apart.clip(max=HIT_DISTANCE_UM))
            near = apart[ours, theirs] < HIT_DISTANCE_UM
            called.append(cells.class_names()[ours[near]] != "Negative")
            truth.append(positive[theirs[near]])
            overall.append(result["positive_percent"])
            marked.append(100 * positive.mean())
            poor.append(result["poor_quality_percent"])
        error = np.mean([100 * abs(a.mean() - b.mean()) for a, b in zip(called, truth, strict=True)])
        called, truth = np.concatenate(called), np.concatenate(truth)
        shares = (f"{each:.3f}" for each in (called[truth].mean(), 1 - called[~truth].mean()))
        percents = error, np.abs(np.subtract(overall, marked)).mean(), np.mean(overall), np.mean(marked), np.mean(poor)
        return f"{name} {split}", rule, len(truth), *shares, *(f"{each:.1f}" for each in percents)

    rules = {"default": {}, "fixed 0.2": {"thresholds": 0.2}}
    header = ["set", "rule", "matched", "sensitivity", "specificity", "error, matched", "error, all nuclei"]
    header += ["positive %", "marked %", "% poor quality"]
    print_table(header, (row(*each, *rule) for each in sets for rule in rules.items()))


def validation():
    accuracy([("bcdata", "val"), ("deepliif", "train")])


def stability(sets=(("kinet", "test"), ("bcdata", "val"))):
    def changes(rgb, pixel_um):
        light = np.quantile(rgb, 0.99, axis=(0, 1))
        yield rgb, pixel_um
        for factor in (0.7, 1.4):
            how = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
            yield cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=how), pixel_um / factor
        yield recompressed(rgb, 70), pixel_um
        for strength in (0.75, 1.25):
            yield (light * (rgb.clip(1) / light) ** strength).round().clip(0, 255).astype(np.uint8), pixel_um

    def row(name, images):
        scores = []
        for path, pixel_um in images:
            with qpcell.open_slide(path) as slide:
                rgb = slide.read(0, 0, slide.width, slide.height)
            results = [qpcell.ihc(image, pixel_size_um=size) for image, size in changes(rgb, pixel_um)]
            scores.append([(each["positive"], each["cells"]) for each in results])
        positive, cells = np.sum(scores, axis=0).T
        percent, each = 100 * positive / cells, 100 * np.divide(*np.transpose(scores))
        moves = (f"{move:+.1f}" for move in percent[1:] - percent[0])
        return name, cells[0], f"{percent[0]:.1f}", *moves, f"{np.abs(each - each[0]).max():.1f}"

    fields = {"OS-2 field": [(KI67_FIELD, 0.2271)]}
    fields |= {name: [each[:2] for each in marked_images(name, split)] for name, split in sets}
    header = ["field", "cells", "positive %", "size × 0.7", "size × 1.4", "JPEG 70", "stains × 0.75", "stains × 1.25"]
    print_table([*header, "worst of any image"], (row(*each) for each in fields.items()))


def extremes():
    slides = {"haematoxylin only": share(0, 0), "2 % with DAB 0.17": share(2, 0.17), "all positive": share(100, 0.5)}
    images = {name: recompressed(stained(dab, (1200, 1200), wash=0.05, seed=7)[0], 85) for name, dab in slides.items()}
    results = {name: qpcell.ihc(image, pixel_size_um=0.5) for name, image in images.items()}
    rows = ((name, each["cells"], f"{each['positive_percent']:.2f}") for name, each in results.items())
    print_table(["simulated slide", "cells", "positive %"], rows)


def speed():
    slide = benchmark_slide("hdab", 6144)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder) / str(number) for number in range(2)]
        seconds = min(run_timed([*QPCELL, "ihc", slide, "-o", output]).seconds for output in outputs)
        cells = json.loads((outputs[0] / "hdab-6144.json").read_text("utf-8"))["cells"]
        with qpcell.open_slide(slide) as image:
            field = cv2.resize(image.read(0, 0, 2040, 1536), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        theirs = round(qupath_seconds(slide, "hdab", "cells"), 1)
        rows = [("6144 px slide, whole command", cells, f"{seconds:.2f}", theirs, f"{theirs / seconds:.1f}")]
        for name, output in {"scores": None, "with files and report": Path(folder) / "field"}.items():
            times = []
            for _ in range(4):
                start = time.perf_counter()
                result = qpcell.ihc(field, output, pixel_size_um=0.25)
                times.append(time.perf_counter() - start)
            rows.append((f"4080 × 3072 field, warm, {name}", result["cells"], f"{min(times):.2f}", "", ""))
    print_table(["job", "cells", "s", "QuPath s", "times as fast"], rows)


def main():
    logging.disable(logging.WARNING)
    for part in chosen_parts(accuracy, validation, stability, extremes, speed):
        part()


if __name__ == "__main__":
    main()
