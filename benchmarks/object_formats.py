"""Reading and writing other tools' formats, beside the usual few lines of Python for the same job.

Run: python -m benchmarks.object_formats [--whole-slide]
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks.harness import print_table, run_timed
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import read_objects
from qpcell.objects.table import ObjectTable, ObjectType

SPACING_PX = 32


def nuclei(side: int) -> Objects:
    """Return a square of side × side outlines, each with 32 vertices and about 18 px across."""
    turn = np.linspace(0, 2 * np.pi, 32, endpoint=False)

    def rows() -> Iterator[ObjectTable]:
        rng = np.random.default_rng(0)
        for top in range(0, side, 10):
            centres = (np.mgrid[:side, top : min(top + 10, side)].T.reshape(-1, 1, 2) + 0.5) * SPACING_PX
            radii = rng.uniform(6, 12, (len(centres), 1, 2))
            outlines = (centres + radii * np.column_stack([np.cos(turn), np.sin(turn)])).round(2)
            yield ObjectTable.of(Geometries.from_vertices(outlines), object_type=ObjectType.DETECTION)

    return Objects(rows, {"slide": {"width": side * SPACING_PX, "height": side * SPACING_PX}})


def cpu_seconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def comparisons(folder: Path, side: int = 128) -> Iterator[tuple[str, str, Callable[[], object], Callable[[], object]]]:
    # Here, so that they do not count towards the memory of the whole-slide runs.
    import cv2
    import pandas
    import roifile
    import shapely
    import tifffile
    from scipy import ndimage
    from skimage import measure

    objects = Objects.of(nuclei(side).table(), nuclei(side).provenance)
    rings = objects.table().geometry.xy.reshape(len(objects), -1, 2)[:, :-1]
    count = f"{len(rings):,}"

    def fill() -> None:
        image = np.zeros((side * SPACING_PX,) * 2, np.uint16)
        for label, ring in enumerate(rings, 1):
            cv2.fillPoly(image, [ring.astype(np.int32)], label)
        tifffile.imwrite(folder / "peer.tif", image, tile=(512, 512), compression="zlib")

    def contours() -> list[shapely.Polygon]:
        image = tifffile.imread(folder / "a.ome.tif")
        return [
            shapely.Polygon(
                measure.find_contours(np.pad(image[box] == label, 1), 0.5)[0] + (box[0].start, box[1].start)
            )
            for label, box in enumerate(ndimage.find_objects(image), 1)
        ]

    def read(name: str) -> Callable[[], object]:
        return lambda: read_objects(folder / name).table()

    yield f"Write a label image, {count} nuclei", "OpenCV, tifffile", lambda: objects.write(folder / "a.ome.tif"), fill
    yield "Read that label image", "scikit-image", read("a.ome.tif"), contours
    yield (
        f"Write a ROI set, {count} nuclei",
        "roifile",
        lambda: objects.write(folder / "a.zip"),
        lambda: roifile.roiwrite(folder / "peer.zip", map(roifile.ImagejRoi.frompoints, rings), mode="w"),
    )
    yield (
        "Read that ROI set",
        "roifile, shapely",
        read("a.zip"),
        lambda: [shapely.Polygon(roi.coordinates()) for roi in roifile.roiread(folder / "a.zip")],
    )

    vertices = ("".join(f'<Vertex X="{x}" Y="{y}"/>\n' for x, y in ring.tolist()) for ring in rings)
    regions = "".join(f'<Region Type="0"><Vertices>{each}</Vertices></Region>' for each in vertices)
    (folder / "a.xml").write_text(f"<Annotations><Annotation><Regions>{regions}</Regions></Annotation></Annotations>")
    yield (
        f"Read ImageScope XML, {count} nuclei",
        "ElementTree, shapely",
        read("a.xml"),
        lambda: [
            shapely.Polygon([(float(each.attrib["X"]), float(each.attrib["Y"])) for each in region.iter("Vertex")])
            for region in ElementTree.parse(folder / "a.xml").iter("Region")
        ],
    )

    points = rings.reshape(-1, 2)
    (folder / "a.csv").write_text("x,y,class\n" + "".join(f"{x},{y},Tumor\n" for x, y in points.tolist()))
    yield (
        f"Read CSV, {len(points):,} points",
        "pandas, shapely",
        read("a.csv"),
        lambda: shapely.points(pandas.read_csv(folder / "a.csv")[["x", "y"]]),
    )


def whole_slide(folder: Path) -> Iterator[tuple[str, str, str]]:
    for name in "a.ome.tif", "a.ome.zarr":
        path = str(folder / f"whole-{name}")
        jobs = {
            "Write": f"from benchmarks.object_formats import nuclei; nuclei(1000).write({path!r})",
            "Read": f"import qpcell; assert sum(map(len, qpcell.read_objects({path!r}).batches())) == 10**6",
        }
        for verb, code in jobs.items():
            timing = run_timed([sys.executable, "-c", code])
            yield f"{verb} {name[1:]}", f"{timing.seconds:.1f}", f"{timing.peak_mb:.0f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if "--whole-slide" in sys.argv:
            print_table(["A million nuclei on 32,000 × 32,000 px", "Seconds", "Peak MB"], whole_slide(Path(folder)))
            return
        timed = ((job, by, cpu_seconds(ours), cpu_seconds(peer)) for job, by, ours, peer in comparisons(Path(folder)))
        print_table(
            ["Job", "CPU seconds", "Peer", "Peer's CPU seconds", "Times as fast"],
            ((job, f"{ours:.2f}", by, f"{peer:.2f}", f"{peer / ours:.1f}") for job, by, ours, peer in timed),
        )


if __name__ == "__main__":
    main()
