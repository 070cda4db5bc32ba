"""HER2: counting on simulated cases, the choice of nuclei on ten real fields, and the time for one case."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

import qpcell
from benchmarks.harness import DATA, QPCELL, print_table, run_timed
from qpcell.assays.assay import Result
from qpcell.detectors.catalogue import BUNDLED
from tests import ish

SEEDS = range(1000, 1100)
"""Seeds under 1000 served for tuning."""
PAPER_SECONDS = 240


def scored(case: ish.Case) -> Result:
    return qpcell.her2(case.pixels, pixel_size_um=case.pixel_size_um, all_tumour=True)


def simulated(seeds: range) -> Iterator[list[object]]:
    found = []
    for seed in seeds:
        result = scored(case := ish.case(seed))
        her2, cep17 = case.means
        group = (1 if her2 >= 4 else 2) if her2 >= 2 * cep17 else 3 if her2 >= 6 else 4 if her2 >= 4 else 5
        undecided = result["status"] == "indeterminate"
        found.append([seed % 10 >= 5, her2 / cep17, result["ratio"] or 0, group, result["group"] or 0, undecided])
    table = np.array(found)
    for name, rows in ("Brightfield", table[table[:, 0] == 0]), ("FISH", table[table[:, 0] == 1]), ("All", table):
        _, true, ratio, group, called, undecided = rows.T
        accuracy = f"{np.corrcoef(true, ratio)[0, 1]:.4f}", f"{np.median(abs(ratio / true - 1)):.1%}"
        yield [
            name,
            len(rows),
            *accuracy,
            (group == called).sum(),
            (abs(group - called) == 4).sum(),
            int(undecided.sum()),
        ]


def diluted(seeds: range) -> list[object]:
    cases = (
        ish.simulate(seed, 6 + seed % 7, 2, fish=seed % 2, normal=0.7, lymphocytes=0, side_um=130) for seed in seeds
    )
    statuses = [scored(case)["status"] for case in cases]
    return [len(statuses), *map(statuses.count, ("positive", "indeterminate", "negative"))]


def outlined(image: Path) -> np.ndarray:
    """Label the inside of each reference outline, leaving out the slivers between outlines that touch."""
    lines = cv2.imread(str(image.parents[1] / "outlines" / f"{image.stem}.png"), cv2.IMREAD_GRAYSCALE)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((lines == 0).view(np.uint8), connectivity=4)
    areas = boxes[:, cv2.CC_STAT_AREA]
    kept = (areas > 0.3 * np.median(areas[areas > 500])) & (areas < 0.1 * lines.size)
    kept[0] = False
    return np.where(kept, np.cumsum(kept), 0)[labels]


def real_field(image: Path, model: str | None) -> tuple[str, list[int]]:
    """Return the status, and how many outlines there are, hold a singular nucleus, and hold one with both probes."""
    result, labels = qpcell.her2(image, all_tumour=True, model=model), outlined(image)
    table = result.objects.table()
    x, y = table.geometry.centroids().astype(int).T
    fit = table.in_classes(["Nucleus: Counted", "Nucleus: Spare"])
    singular = fit | table.in_classes(["Nucleus: Rejected: No HER2", "Nucleus: Rejected: No CEP17"])
    return result["status"], [
        labels.max(),
        *(np.count_nonzero(np.unique(labels[y, x][each])) for each in (singular, fit)),
    ]


def real_fields() -> Iterator[list[object]]:
    images = sorted(DATA.glob("ish/*/images/*.jpg"))
    for model in [None, *{"boundary-unet"} & set(BUNDLED)]:
        statuses, counts = zip(*(real_field(image, model) for image in images), strict=True)
        for kind in "DISH", "FISH":
            rows = [row for row, image in enumerate(images) if kind in image.stem]
            outlines, singular, fit = np.array(counts)[rows].sum(axis=0)
            shares = f"{singular / outlines:.0%}", f"{fit / outlines:.0%}"
            yield [model or "default", kind, outlines, *shares, ", ".join(statuses[row] for row in rows)]


def timed() -> Iterator[list[str]]:
    for name, fish in ("Brightfield", False), ("FISH", True):
        case = ish.simulate(0, 8, 2, fish=fish, pixel_size_um=0.13, side_um=45_000**0.5)
        with tempfile.TemporaryDirectory() as folder:
            tifffile.imwrite(path := Path(folder, "case.tif"), case.pixels, tile=(256, 256), compression="zlib")
            command = [*QPCELL, "her2", path, "-o", Path(folder, "out"), "--pixel-size", "0.13", "--all-tumour"]
            timing = run_timed(command)
        yield [name, f"{timing.seconds:.1f} s", f"{timing.peak_mb:.0f} MB", f"{PAPER_SECONDS / timing.seconds:.0f}×"]


def main() -> None:
    logging.disable()
    cv2.setNumThreads(1)
    print_table(["45,000 µm² at 0.13 µm", "Whole command", "Memory", "Faster than the paper's 240 s"], timed())
    print_table(
        ["Model", "Real fields", "Outlines", "Kept as singular", "With both probes too", "Status"], real_fields()
    )
    print_table(["Amplified among 70 % normal", "Positive", "Indeterminate", "Negative"], [diluted(SEEDS[:14])])
    header = ["Simulated", "Cases", "r of ratio", "Median error", "Right group", "1 for 5, or 5 for 1", "Indeterminate"]
    print_table(header, simulated(SEEDS))


if __name__ == "__main__":
    main()
