"""Matching at scale, consensus of real raters, and refinement of points with planted errors."""

import csv
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import qpcell
from benchmarks.harness import DATA, QPCELL, print_table, run_timed
from qpcell.evaluation.marks import Marks
from qpcell.evaluation.matching import match_points
from qpcell.evaluation.sources import open_source, open_sources

SPACING_PX = 20
"""One nucleus per 10 x 10 µm at 0.5 µm, which is crowded tissue."""

PLANTED_UM = ((0.5, (0.25, -0.5)), (1.0, (0.5, -1.0)), (1.5, (1.0, -1.5)))
"""The scatter, and the bias in x and y, that are added to the true centroids."""


def crowd(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return random true points, and predictions that are 3 px off, with a tenth of them anywhere."""
    rng, side = np.random.default_rng(0), SPACING_PX * count**0.5
    truth = rng.uniform(0, side, (count, 2))
    predicted = truth + rng.normal(0, 3, truth.shape)
    predicted[: count // 10] = rng.uniform(0, side, (count // 10, 2))
    return rng.permutation(predicted), truth


def matching_rows() -> Iterator[list[object]]:
    for count, limit_px in ((4000, 10), (1_000_000, 10), (1_000_000, 20), (1_000_000, 30)):
        predicted, truth = crowd(count)
        start = time.perf_counter()
        matching = match_points(predicted, truth, limit_px)
        seconds, peer = time.perf_counter() - start, "needs 8 TB"
        if count < 10_000:
            start = time.perf_counter()
            squares = cdist(predicted, truth, "sqeuclidean")
            gains = np.where(squares <= limit_px**2, 2 * limit_px**2 - squares, 0)
            best = gains[linear_sum_assignment(gains, maximize=True)].sum()
            ratio, gap = (time.perf_counter() - start) / seconds, best - (2 * limit_px**2 - matching.values**2).sum()
            peer = f"{ratio:.0f} times as long; costs differ by {abs(gap):.0e} px²"
        yield [f"{count:,}", limit_px, f"{len(matching.truth):,}", f"{seconds:.2f}", peer]


def command_row(count: int = 1_000_000) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.csv") for name in ("predicted", "truth")]
        for path, xy in zip(paths, crowd(count), strict=True):
            np.savetxt(path, xy, "%.2f", ",", header="x,y", comments="")
        timing = run_timed([*QPCELL, "evaluate", *paths, "--pixel-size", "0.5", "--json"])
    return [f"two CSV files of {count:,} points", f"{timing.seconds:.1f}", f"{timing.peak_mb:.0f}"]


def rater_scores(data: Path, task: str) -> tuple[float, list[float]]:
    """Return the F1 of the consensus and of each rater against the study's reference, on the images they all saw."""
    marks, reference = (data / "raters" / "exact_study" / f"{task}_{part}.csv" for part in ("unaided", "reference"))
    fused, truth = qpcell.consensus(marks).points, open_source(reference, "")
    truths = {image: truth.objects(image) for image in fused}
    raters = [{image: rater.objects(image) for image in fused} for rater in open_sources(marks, "")]
    first, *rest = (qpcell.evaluate(each, truths).f1 for each in (fused, *raters))
    return first, rest


def rater_rows() -> Iterator[list[str]]:
    for task in ("mitosis", "asthma", "eiph"):
        consensus, raters = rater_scores(DATA, task)
        yield [task, *(f"{f1:.3f}" for f1 in (consensus, np.median(raters), max(raters)))]


def refinement_rows() -> Iterator[list[str]]:
    """Disturb the centroids of MoNuSeg's test nuclei, and refine them with real detectors and with simulated ones."""
    folder, rng = DATA / "he" / "monuseg", np.random.default_rng(0)
    with (folder / "split.csv").open() as file:
        sizes_um = {row["name"]: float(row["mpp"]) for row in csv.DictReader(file) if row["split"] == "test"}
    truths = {name: Marks.of(qpcell.read_objects(next(folder.glob(f"labels/{name}.*"))), name).xy for name in sizes_um}

    def detected(model: str) -> dict[str, object]:
        return {
            name: qpcell.detect(folder / "images" / f"{name}.jpg", model=model, pixel_size_um=size, nuclei_only=True)
            for name, size in sizes_um.items()
        }

    def simulated() -> dict[str, object]:
        kept = {name: xy[rng.random(len(xy)) < 0.9] for name, xy in truths.items()}
        return {name: xy + rng.normal(0, 0.5 / sizes_um[name], xy.shape) for name, xy in kept.items()}

    real = [detected(model) for model in ("brightfield", "watershed", "dog")]
    ensembles = {
        "three simulated: 90 % found, 0.5 µm scatter": [simulated() for _ in range(3)],
        "brightfield": real[:1],
        "brightfield, watershed, dog": real,
    }
    for label, ensemble in ensembles.items():
        for scatter_um, bias_um in PLANTED_UM:
            before, after, offsets = [], [], []
            for name, truth in truths.items():
                size_um = sizes_um[name]
                clicks = truth + rng.normal(bias_um, scatter_um, truth.shape) / size_um
                found = [each[name] for each in ensemble]
                result = qpcell.consensus([clicks], detections=found, pixel_size_um=size_um)
                (refined,) = result.points.values()
                for errors, xy in ((before, clicks), (after, refined.table().geometry.xy)):
                    distances = cdist(xy, truth) * size_um
                    errors.extend(distances[linear_sum_assignment(distances**2)])
                offsets.extend(result.contributors[0].offsets)
            biases = ("{:+.2f}, {:+.2f}".format(*each) for each in (bias_um, np.mean(offsets, axis=0)))
            errors = np.mean(before), np.mean(after), np.mean(after) / np.mean(before)
            yield [label, f"{scatter_um}", *biases, *(f"{each:.2f}" for each in errors)]


def main() -> None:
    print_table(["points a side", "limit px", "pairs", "optimal matching, s", "SciPy, dense"], matching_rows())
    print_table(["qpcell evaluate", "s", "peak MB"], [command_row()])
    print_table(["EXACT study, unaided", "consensus F1", "median rater", "best rater"], rater_rows())
    header = ["planted scatter µm", "planted bias µm", "bias found", "mean error before µm", "after", "ratio"]
    print_table(["detectors", *header], refinement_rows())


if __name__ == "__main__":
    main()
