"""`qpcell objects` on a million measured cells, beside the same jobs done with the `geojson` package and shapely.

The peer holds the whole file in memory, so it runs on the first `--peer-cells`, and its time less that of starting
up is scaled. The default layout is that of QuPath's export dialog; `--layout` chooses others.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.harness import QPCELL, print_table, run_timed

LAYOUTS = ("QuPath", "QuPath, indented", "qpcell")
DISTINCT_CELLS = 5000
MEASUREMENTS = [
    f"{part}: {name}"
    for part in ("Nucleus", "Cell")
    for name in ("Area µm^2", "Length µm", "Circularity", "Max diameter µm", "Min diameter µm")
] + [
    f"{part}: {stain}: {figure}"
    for part in ("Nucleus", "Cytoplasm", "Cell")
    for stain in ("Hematoxylin", "DAB")
    for figure in ("Mean", "Std.Dev.", "Min", "Max")
]
DAB = "Nucleus: DAB: Mean"
JOBS = {
    "summary": ["summary", "--json"],
    "validate": ["validate"],
    "filter": ["filter", "--where", f"{DAB} >= 0.5", "-o", "out.geojson"],
    "convert to CSV": ["convert", "-o", "out.csv"],
    "convert to Parquet": ["convert", "-o", "out.parquet"],
}


def write_cells(path: Path, count: int, layout: str) -> None:
    """Cells with two 32-sided outlines and 34 measurements. One in ten has a notch, so needs GEOS to prove it valid.

    `DISTINCT_CELLS` are repeated, as making each would take longer than the jobs. No job compares two cells.
    """
    import numpy as np
    import orjson

    from qpcell.objects.classification import Classification
    from qpcell.objects.collection import Objects
    from qpcell.objects.formats.geojson.writer import feature_texts
    from qpcell.objects.geometry import Geometries
    from qpcell.objects.table import ObjectTable, ObjectType

    random, size = np.random.default_rng(0), min(count, DISTINCT_CELLS)
    angles = np.tile(np.arange(32.0), (size, 1))
    radii = random.uniform(7, 9, (size, 32, 1))
    angles[::10, 1], radii[::10, 1] = -0.5, 4
    rays = np.stack([np.cos(angles * np.pi / 16), np.sin(angles * np.pi / 16)], axis=2)
    centres = random.uniform(20, 100_000, (size, 1, 2))
    precision = np.float32 if layout == "qpcell" else np.float64  # QuPath prints its float32 values as doubles
    table = ObjectTable.of(
        Geometries.from_vertices(centres + rays * radii * 2),
        nucleus=Geometries.from_vertices(centres + rays * radii),
        object_type=ObjectType.CELL,
        ids=random.integers(1, 256, (size, 16)),
        classes=[Classification.named("Negative"), Classification.named("Positive")],
        class_codes=random.integers(0, 2, size),
        measurements={name: random.random(size, np.float32).astype(precision) for name in MEASUREMENTS},
    )

    @cache
    def text(cells: int) -> bytes:
        if layout == "qpcell":
            return b"".join(feature_texts(table[:cells]))[1:]
        option = orjson.OPT_INDENT_2 if "indented" in layout else None
        features = Objects.of(table[:cells]).__geo_interface__["features"]
        for feature in features if option else ():  # QuPath keeps each position on one line
            for key in ("geometry", "nucleusGeometry"):
                ring = feature[key]["coordinates"][0]
                ring[:] = [orjson.Fragment(b"[%a, %a]" % (x, y)) for x, y in ring]
        return orjson.dumps(features, option=option)[1:-1]

    with path.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        for start in range(0, count, size):
            file.writelines([b"," * bool(start), text(min(size, count - start))])
        file.write(b"\n]}\n" if layout == "qpcell" else b"]}")


def peer(job: str, path: Path, folder: Path) -> None:
    """Do the job, and lastly print the seconds that it took."""
    import geojson
    from shapely.geometry import shape

    if job == "convert to Parquet":
        import pyarrow.parquet  # noqa: F401

    start = time.perf_counter()
    with path.open(encoding="utf-8") as file:
        features = geojson.load(file)["features"]
    if job == "summary":
        bounds = [shape(each["geometry"]).bounds for each in features]
        columns = {name: [each["properties"]["measurements"][name] for each in features] for name in MEASUREMENTS}
        summary = {
            "by_type": Counter(each["properties"]["objectType"] for each in features),
            "by_class": Counter(each["properties"]["classification"]["name"] for each in features),
            "bounds": [extreme(side) for extreme, side in zip((min, min, max, max), zip(*bounds), strict=True)],  # noqa: B905
            "measurements": {name: (sum(each) / len(each), min(each), max(each)) for name, each in columns.items()},
        }
        print(json.dumps(summary))
    elif job == "validate":
        print(all(shape(each[key]).is_valid for each in features for key in ("geometry", "nucleusGeometry")))
    elif job == "filter":
        kept = [each for each in features if each["properties"]["measurements"][DAB] >= 0.5]
        (folder / "out.geojson").write_text(geojson.dumps(geojson.FeatureCollection(kept)), "utf-8")
    else:
        _peer_table(job, features, folder)
    print(time.perf_counter() - start)


def _peer_table(job: str, features: list[dict], folder: Path) -> None:
    from shapely.geometry import shape

    rows = []
    for feature in features:
        properties, outline = feature["properties"], shape(feature["geometry"])
        x, y = outline.centroid.coords[0]
        row = {"id": feature["id"], "class": properties["classification"]["name"], "x": x, "y": y}
        if job == "convert to Parquet":
            row |= {"geometry": outline.wkb, "nucleus": shape(feature["nucleusGeometry"]).wkb}
        rows.append(row | properties["measurements"])
    if job == "convert to Parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "out.parquet", compression="zstd")
    else:
        import csv

        with (folder / "out.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


def _rows(cells: int, peer_cells: int, layouts: list[str], jobs: list[str], folder: Path) -> Iterator[list[str]]:
    whole, part = folder / "cells.geojson", folder / "some.geojson"
    for layout in layouts:
        write_cells(whole, cells, layout)
        write_cells(part, peer_cells, layout)
        for job in jobs:
            command, *options = JOBS[job]
            options = [str(folder / each) if each.startswith("out.") else each for each in options]
            ours = run_timed([*QPCELL, "objects", command, whole, *options])
            theirs = run_timed([sys.executable, "-m", "benchmarks.objects", "--peer", job, part])
            scaled_s = float(theirs.stdout.split()[-1]) * cells / peer_cells
            for written in folder.glob("out.*"):
                written.unlink()
            yield [
                f"{layout}, {whole.stat().st_size / 1e9:.2f} GB",
                job,
                f"{ours.seconds:.1f}",
                f"{ours.peak_mb:.0f}",
                f"{scaled_s:.1f}",
                f"{theirs.peak_mb:.0f}",
                f"{scaled_s / ours.seconds:.1f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--peer-cells", type=int, default=10_000)
    parser.add_argument("--layout", choices=LAYOUTS, action="append")
    parser.add_argument("--job", choices=JOBS, action="append", help="Default: all but Parquet.")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer:
        job, path = given.peer
        peer(job, Path(path), Path(path).parent)
        return
    header = ["file", "job", "qpcell s", "qpcell MB", "peer s, scaled", f"peer MB for {given.peer_cells:,}", "ratio"]
    layouts, jobs = given.layout or [LAYOUTS[0]], given.job or list(JOBS)[:-1]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, _rows(given.cells, given.peer_cells, layouts, jobs, Path(folder)))


if __name__ == "__main__":
    main()
