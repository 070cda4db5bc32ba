"""`qpcell detect` from start to exit, beside peers and the bare network: python -m benchmarks.main_job [PART]"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import shapely

import qpcell
from benchmarks import peers
from benchmarks.harness import DATA, QPCELL, chosen_parts, print_table, run_timed
from qpcell.detectors.catalogue import BUNDLED
from qpcell.detectors.onnx.session import start_session
from qpcell.pipeline.workers import default_workers

BENCH = DATA.parent / "bench"
NUCLEI_ONLY = ["--nuclei-only", "--no-measurements"]


@cache
def scratch():
    return tempfile.TemporaryDirectory()


def benchmark_slide(stain, side_px):
    path = Path(scratch().name) / f"{stain}-{side_px}.ome.tif"
    if not path.exists():
        subprocess.run([sys.executable, BENCH / "make_slide.py", stain, str(side_px), path], check=True)
    return path


def time_detect(slide, *options, repeats=3):
    output = Path(scratch().name) / "cells.geojson"
    runs = []
    for _ in range(repeats):
        output.unlink(missing_ok=True)
        runs.append(run_timed([*QPCELL, "detect", slide, "-o", output, *options]))
    return min(runs, key=lambda run: run.seconds)


def bare_onnx_seconds(slide_path, tile_px=1024):
    """The network alone, on every pixel once: no halo, no reading, no start-up."""
    session = start_session(BUNDLED["brightfield"].read_bytes(), "brightfield", "cpu")
    with qpcell.open_slide(slide_path) as slide:
        corners = product(range(0, slide.width, tile_px), range(0, slide.height, tile_px))
        tiles = [{"image": slide.read(x, y, tile_px, tile_px)[None]} for x, y in corners]
    seconds = []
    with ThreadPoolExecutor(default_workers()) as pool:
        for _ in range(3):
            start = time.perf_counter()
            list(pool.map(lambda tile: session.run(None, tile), tiles))
            seconds.append(time.perf_counter() - start)
    return min(seconds)


def speed(*stains):
    def rows():
        for stain in stains or ("he", "hdab"):
            slide = benchmark_slide(stain, 6144)
            floor = f"{bare_onnx_seconds(slide):.2f}"
            for name, job, options in [
                ("cells and measurements", "cells", []),
                ("nuclei only", "nuclei", NUCLEI_ONLY),
                ("cells, brightfield-accurate", "cells", ["--model", "brightfield-accurate"]),
            ]:
                default = "--model" not in options
                ours = time_detect(slide, *options, repeats=3 if default else 1).seconds
                theirs = peers.qupath_seconds(slide, stain, job), peers.estimated_qupath_seconds()[f"{stain} {job}"]
                figures = (f"{value:.1f}" for each in theirs for value in (each, each / ours))
                yield f"{stain}, {name}", f"{ours:.2f}", *figures, floor if default else ""

    source = "QuPath s" if peers.QUPATH else "QuPath s (not installed: estimated)"
    print_table(["6144 px slide", "qpcell s", source, "times", "estimate s", "times", "bare ONNX s"], rows())


def others():
    slide = benchmark_slide("he", 6144)
    ours = 6144**2 / 1e6 / time_detect(slide, *NUCLEI_ONLY).seconds
    rates = ((name, peers.peer_mpx_per_s(name, slide)) for name in peers.INSTALLS)
    rows = ((name, f"{theirs:.2f}", f"{ours:.1f}", f"{ours / theirs:.0f}") for name, theirs in rates)
    print_table(["H&E, nuclei only", "Mpx/s", "qpcell Mpx/s", "times"], rows)


def memory():
    def rows():
        for side_px in (6144, 20000):
            run = time_detect(benchmark_slide("he", side_px), repeats=1)
            yield side_px, f"{run.seconds:.1f}", f"{side_px**2 / 1e6 / run.seconds:.1f}", f"{run.peak_mb:.0f}"

    print_table(["side, px", "s", "Mpx/s", "peak MB"], rows())


def start_up():
    small = Path(scratch().name) / "small.png"
    with qpcell.open_slide(benchmark_slide("he", 6144)) as slide:
        cv2.imwrite(str(small), slide.read(0, 0, 512, 512)[..., ::-1])
    runs = {
        "python alone": run_timed([sys.executable, "-c", "pass"], repeats=5),
        "qpcell --help": run_timed([*QPCELL, "--help"], repeats=5),
        "512 px image": time_detect(small, "--pixel-size", "0.5"),
        "512 px image, no pixel size": time_detect(small),
    }
    print_table(["command", "s"], ((name, f"{run.seconds:.2f}") for name, run in runs.items()))


def tiling():
    def row(slide):
        first, second = (qpcell.detect(slide, tile_size_px=size).table() for size in (1536, 333))
        ids = [table.ids.view("V16").ravel() for table in (first, second)]
        _, in_first, in_second = np.intersect1d(*ids, return_indices=True)
        total = len(np.union1d(*ids))
        first, second = first[in_first], second[in_second]
        apart_px = np.maximum(
            shapely.hausdorff_distance(first.geometry.to_shapely(), second.geometry.to_shapely()),
            shapely.hausdorff_distance(first.nucleus.to_shapely(), second.nucleus.to_shapely()),
        )
        equal = [np.isclose(v, second.measurements[k], 1e-3, 1e-4, True) for k, v in first.measurements.items()]
        duplicates = sum(len(each) - len(np.unique(each)) for each in ids)
        shares = (f"{100 * same.sum() / total:.3f}" for same in (apart_px <= 0.5, np.all(equal, axis=0)))
        return slide.name, total, *shares, duplicates

    slides = [benchmark_slide("he", 6144), DATA / "formats/slides/OS-2-ndpi.ome.tif"]
    header = [
        "tiles of 1536 and 333 px",
        "cells",
        "% within 0.5 px",
        "% with all measurements within 0.1 %",
        "duplicates",
    ]
    print_table(header, map(row, slides))


def main():
    for part in chosen_parts(speed, others, memory, start_up, tiling):
        part()


if __name__ == "__main__":
    main()
