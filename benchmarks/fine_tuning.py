"""`qpcell train` on a few hundred cells of sets that no bundled model learnt from, scored on other images of them."""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import shapely

import qpcell
from benchmarks.harness import DATA, QPCELL, print_table, run_timed
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable

_CORRECTED_IMAGES = 3


@dataclass(frozen=True)
class Case:
    folder: str
    truth: str
    pixel_size_um: float
    region_px: int
    """The side of the corrected square in each image."""
    skipped: int
    """The first val images served to choose the defaults of training."""


CASES = (Case("he/monuseg", "labels", 0.25, 500, 3), Case("ihc/bcdata", "points", 0.22, 640, 5))


def measure(case: Case, start: str, work: Path) -> Iterator[list[object]]:
    folder = DATA / case.folder
    with (folder / "split.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file) if row["split"] == "val"][case.skipped :]
    images, truths = ({n: next((folder / part).glob(f"{n}.*")) for n in names} for part in ("images", case.truth))
    region = ObjectTable.of(Geometries.from_shapely([shapely.box(0, 0, case.region_px, case.region_px)]))
    cells = 0
    for name in names[:_CORRECTED_IMAGES]:
        table = qpcell.read_objects(truths[name]).table()
        table = table[(table.geometry.centroids() < case.region_px).all(axis=1)]
        cells += len(table)
        qpcell.Objects.of(ObjectTable.concat([region, table])).write(work / f"{name}.geojson")
        shutil.copy(images[name], work)

    tuned = work / "tuned.onnx"
    timing = run_timed([*QPCELL, "train", work, "-o", tuned, "--model", start, "--pixel-size", str(case.pixel_size_um)])
    others = {name: truths[name] for name in names[_CORRECTED_IMAGES:]}
    options = {"pixel_size_um": case.pixel_size_um, "nuclei_only": True, "measurements": False}
    found = [{name: qpcell.detect(images[name], model=model, **options) for name in others} for model in (start, tuned)]
    rules = {"outlines at IoU 0.5": {"matching": "iou"}} if case.truth == "labels" else {}
    rules |= {"centres within 6 µm": {"max_distance_um": 6, "pixel_size_um": case.pixel_size_um}}
    for rule, matching in rules.items():
        scores = [[image.counts for image in qpcell.evaluate(each, others, **matching).images] for each in found]
        before, after = (sum(each[1:], each[0]) for each in scores)
        yield [
            case.folder,
            cells,
            f"{timing.seconds:.0f}",
            f"{timing.peak_mb:.0f}",
            rule,
            f"{before.f1:.3f}",
            f"{after.f1:.3f}",
            f"{(1 - after.f1) / (1 - before.f1):.2f}",
            f"{sum(new.f1 > old.f1 for old, new in zip(*scores, strict=True))} of {len(others)}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="brightfield", help="the model to start from")
    start = parser.parse_args().model

    def rows() -> Iterator[list[object]]:
        for case in CASES:
            with tempfile.TemporaryDirectory() as work:
                yield from measure(case, start, Path(work))

    header = ["set", "cells", "seconds", "peak MB", "F1 of", "before", "after", "ratio of 1 - F1", "images better"]
    print_table(header, rows())


if __name__ == "__main__":
    main()
