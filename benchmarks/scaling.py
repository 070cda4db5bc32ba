"""Every job on an input and on ten times as much, as a command and in Python: python -m benchmarks.scaling [WORD...]

The words choose jobs by name.
"""

import csv
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

import orjson

import qpcell
from benchmarks.harness import QPCELL, print_table, run_timed
from benchmarks.inputs import PIXEL_UM, Inputs, mosaic
from benchmarks.main_job import bare_onnx_seconds
from qpcell.pipeline.workers import default_workers

SCALE = {"pixel_size_um": PIXEL_UM}
FLAGS = {"pixel_size_um": "pixel-size", "thresholds": "threshold", "cutoffs": "cutoff"}
AREA = "Nucleus: Area µm^2"

# Name: the command, its inputs, its output and its options.
JOBS = {
    "detect, SVS": ("detect", ["he.svs"], "out.geojson", {}),
    "detect, LZW strips": ("detect", ["strips.tif"], "out.geojson", SCALE),
    "detect, OME-Zarr": ("detect", ["he.zarr"], "out.geojson", {}),
    "detect, DICOM": ("detect", ["he.dcm"], "out.geojson", SCALE),
    "detect, CZI": ("detect", ["he.czi"], "out.geojson", SCALE),
    "detect, PNG": ("detect", ["he.png"], "out.geojson", SCALE),
    "detect, JPEG": ("detect", ["he.jpg"], "out.geojson", SCALE),
    "detect, 24 channels": ("detect", ["plex.tif"], "out.geojson", {}),
    "detect, 4,900 regions": ("detect", ["he.svs"], "out.geojson", {"regions": "regions.geojson"}),
    "detect, to .geojson.gz": ("detect", ["he.svs"], "out.geojson.gz", {}),
    "detect, to CSV": ("detect", ["he.svs"], "out.csv", {}),
    "detect, to Parquet": ("detect", ["he.svs"], "out.parquet", {}),
    "ihc": ("ihc", ["ki67.svs"], "", {}),
    "ihc, 4,900 regions": ("ihc", ["ki67.svs"], "", {"regions": "regions.geojson"}),
    "her2": ("her2", ["ish.tif"], "", {"all_tumour": True}),
    "ploidy": ("ploidy", ["smear.tif"], "", {"lowest_peak_is_diploid": True}),
    "mitoses": ("mitoses", ["he.svs"], "", {}),
    "qc": ("qc", ["he.svs"], "", {}),
    "objects summary": ("objects summary", ["cells.geojson"], None, {}),
    "objects validate": ("objects validate", ["cells.geojson"], None, {}),
    "objects repair": ("objects repair", ["cells.geojson"], "out.geojson", {}),
    "objects convert": ("objects convert", ["cells.geojson"], "out.csv", {}),
    "objects filter": ("objects filter", ["cells.geojson"], "out.geojson", {"regions": "regions.geojson"}),
    "objects transform": ("objects transform", ["cells.geojson"], "out.geojson", {"scale": 2}),
    "objects classify": ("objects classify", ["cells.geojson"], "out.geojson", {"measurement": AREA, "thresholds": 30}),
    "objects merge": ("objects merge", ["cells.geojson", "other.geojson"], "out.geojson", {}),
    "objects measure": ("objects measure", ["cells.geojson", "he.svs"], "out.geojson", {}),
    "evaluate": ("evaluate", ["other.geojson", "cells.geojson"], None, {}),
    "compare": ("compare", [], "", {"detections": "other.geojson", "truth": "cells.geojson"}),
    "consensus": ("consensus", ["cells.geojson", "other.geojson", "third.geojson"], "out.geojson", {}),
    "agreement": ("agreement", ["summary.csv", "manual.csv"], None, {"score": "positive_percent", "cutoffs": [20]}),
}


def seconds_of(function, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Job:
    def __init__(self, inputs, command, files, output, options):
        self.command, self.files = command, [inputs[name] for name in files]
        self.options = {k: inputs[v] if str(v).endswith(".geojson") else v for k, v in options.items()}
        self.folder = inputs.folder / "results"
        self.output = None if output is None else self.folder / output

    def as_command(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        words = [*self.command.split(), *self.files, *(["-o", self.output] if self.output else [])]
        for name, value in self.options.items():
            flag = f"--{FLAGS.get(name, name).replace('_', '-')}"
            for each in value if isinstance(value, list) else [value]:
                words += [flag] if each is True else [flag, str(each)]
        return run_timed([*QPCELL, *words])

    def in_python(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        *group, name = self.command.split()
        function = getattr(qpcell.objects if group else qpcell, name)
        files = [self.files] if name in ("merge", "consensus", "compare") else self.files
        if name in ("filter", "transform", "classify", "merge", "measure"):
            function(*files, **self.options).write(self.output)
        else:
            function(*files, **self.options, **({"output": self.output} if self.output else {}))

    def baseline_seconds(self):
        """Parsing each GeoJSON or CSV file and decoding each slide, once; where cells are detected, the network too."""
        files = [*self.files, *(value for value in self.options.values() if isinstance(value, Path))]
        detects = self.command in ("detect", "ihc", "her2", "ploidy", "mitoses")
        return sum(read_seconds(path) for path in files) + (self._network_seconds() if detects else 0)

    def _network_seconds(self):
        with qpcell.open_slide(self.files[0], pixel_size_um=self.options.get("pixel_size_um")) as slide:
            return slide.width * slide.height * (slide.pixel_size_um / 0.5) ** 2 * network_seconds_per_px()


@cache
def read_seconds(path):
    def decode():
        with qpcell.open_slide(path) as slide, ThreadPoolExecutor(default_workers()) as pool:
            width, height = slide.width, slide.height
            corners = product(range(0, height, 1024), range(0, width, 1024))
            windows = ((x, y, min(1024, width - x), min(1024, height - y)) for y, x in corners)
            list(pool.map(lambda window: slide.read(*window).size, windows))

    parsers = {
        ".geojson": lambda: orjson.loads(path.read_bytes()),
        ".csv": lambda: list(csv.reader(path.read_text("utf-8").splitlines())),
    }
    return seconds_of(parsers.get(path.suffix, decode))


@cache
def network_seconds_per_px():
    return bare_onnx_seconds(mosaic("he/tnbc", 4096)[::2, ::2]) / 2048**2


def main():
    def rows(folder):
        sizes = Inputs(folder, 1), Inputs(folder, 10)
        for name, job in JOBS.items():
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                small, large = (Job(inputs, *job) for inputs in sizes)
                commands = small.as_command(), large.as_command()
                python = seconds_of(small.in_python, 3), seconds_of(large.in_python)
                seconds = (f"{each:.2f}" for each in (*(run.seconds for run in commands), *python))
                ratios = (f"{python[1] / other:.1f}" for other in (python[0], large.baseline_seconds()))
                yield name, *seconds, *ratios, f"{commands[1].peak_mb:.0f}"

    header = ["Job", "Command, s", "Tenfold, s", "Python, s", "Tenfold, s", "Growth", "Times the baseline", "Peak MB"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows(Path(folder)))


if __name__ == "__main__":
    main()
