"""Each reader's speed beside OpenSlide and tiffslide: open a file, and read up to 4096 px square of it into arrays."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import openslide
import pydicom
import tifffile
import tiffslide

from benchmarks.harness import DATA, print_table
from qpcell.slides.opening import open_slide
from tests.slides.builders import write_leica

WINDOW_PX, LARGEST_PX, REPEATS = 1024, 4096, 5
FILES = {
    "SVS, JPEG": "slides/CMU-1-Small-Region.svs",
    "SVS, JPEG 2000": "slides/1065626.svs",
    "NDPI": "slides/test3-DAPI-2-(387).ndpi",
    "QPTIFF, LZW strips": "slides/small_vectra.qptiff",
    "OME-TIFF, JPEG": "slides/OS-2-ndpi.ome.tif",
    "TIFF, WebP": "slides/CMU-1-Small-Region.webp.tiff",
    "ImageJ TIFF": "slides/mti_105.tif",
    "DICOM, JPEG": "dicom/CMU-1-Small-Region_jpeg",
    "OME-Zarr, zipped": "zarr/CMU-1-Small-Region.ome.zarr.zip",
    "CZI": "slides/newCZI_compressed.czi",
}


def windows(size: tuple[int, int], overlap_px: int) -> Iterator[tuple[int, int, int, int]]:
    width, height = (min(side, LARGEST_PX) for side in size)
    for y in range(0, height, WINDOW_PX):
        for x in range(0, width, WINDOW_PX):
            yield x, y, min(WINDOW_PX + overlap_px, width - x), min(WINDOW_PX + overlap_px, height - y)


def read_with_qpcell(path: Path, overlap_px: int) -> int:
    with open_slide(path) as slide:
        return sum(slide.read(*window)[..., 0].size for window in windows((slide.width, slide.height), overlap_px))


def read_with_peer(opener: Callable[[Path], Any], path: Path, overlap_px: int, **options: bool) -> int:
    with opener(path) as slide:
        regions = (
            slide.read_region(window[:2], 0, window[2:], **options) for window in windows(slide.dimensions, overlap_px)
        )
        return sum(np.asarray(region)[..., 0].size for region in regions)


def speeds_mpx_s(path: Path, overlap_px: int) -> dict[str, float]:
    """The best of several turns, by the CPU time of all threads. A peer that cannot read the file is left out."""
    readers: dict[str, Callable[[Path, int], int]] = {"qpcell": read_with_qpcell}
    for name, read in {
        "OpenSlide": partial(read_with_peer, openslide.OpenSlide),
        "tiffslide": partial(read_with_peer, tiffslide.TiffSlide, as_array=True),
    }.items():
        with suppress(Exception):
            read(path, overlap_px)
            readers[name] = read
    speeds = dict.fromkeys(readers, 0.0)
    for _ in range(REPEATS):
        for name, read in readers.items():
            start = time.process_time()
            speeds[name] = max(speeds[name], read(path, overlap_px) / 1e6 / (time.process_time() - start))
    return speeds


def row(label: str, path: Path, overlap_px: int) -> list[str]:
    speeds = speeds_mpx_s(path, overlap_px)
    peer = max(speeds.get("OpenSlide", 0), speeds.get("tiffslide", 0))
    cells = [f"{speeds[name]:.0f}" if name in speeds else "refuses" for name in ("qpcell", "OpenSlide", "tiffslide")]
    return [label, *cells, f"{speeds['qpcell'] / peer:.2f}" if peer else ""]


def converted_files(folder: Path) -> dict[str, Path]:
    """The same scan in forms that no sample has, or that no peer reads in the sample."""
    pixels = tifffile.imread(DATA / "formats" / FILES["SVS, JPEG"])
    tifffile.imwrite(folder / "strips.tif", pixels, compression="zlib", rowsperstrip=16)
    scan = pydicom.dcmread(
        max((DATA / "formats" / FILES["DICOM, JPEG"]).iterdir(), key=lambda path: path.stat().st_size)
    )
    scan.ImageType, scan.PhotometricInterpretation = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"], "YBR_FULL_422"
    scan.save_as(folder / "scan.dcm")
    return {
        "DICOM, JPEG, tags corrected": folder / "scan.dcm",
        "TIFF, deflate strips (converted)": folder / "strips.tif",
        "Leica (converted)": write_leica(folder / "scan.scn", pixels[:2960], 0, 0, slide_size=(2220, 2961)),
    }


def main() -> None:
    warnings.filterwarnings("ignore", module="tiffslide")
    with TemporaryDirectory() as folder:
        files = {label: DATA / "formats" / name for label, name in FILES.items()} | converted_files(Path(folder))
        for title, overlap_px in ("Windows side by side", 0), ("Windows that overlap, as in detection", 128):
            header = [title, "qpcell, Mpx/s", "OpenSlide", "tiffslide", "qpcell / faster peer"]
            print_table(header, (row(label, path, overlap_px) for label, path in files.items()))


if __name__ == "__main__":
    main()
