"""Slides and object files of any size for `scaling`, made of public images that no speed was tuned on."""

import csv
import math
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import shapely
import tifffile

import qpcell
from benchmarks.harness import DATA
from tests import ish, tissue
from tests.assays import smears
from tests.slides import builders

PIXEL_UM = 0.2521
"""A scanner's 40x, which is no whole multiple of a model's scale."""


def mosaic(name, side_px, flags=cv2.IMREAD_COLOR_RGB):
    with (DATA / name / "split.csv").open(encoding="utf-8") as file:
        names = [row["name"] for row in csv.DictReader(file) if row["split"] == "test"]
    images = [cv2.imread(str(next((DATA / name / "images").glob(f"{each}.*"))), flags) for each in names]
    step = min(min(image.shape[:2]) for image in images)
    across = -(-side_px // step)
    rows = [[images[(3 * y + x) % len(images)][:step, :step] for x in range(across)] for y in range(across)]
    return np.ascontiguousarray(np.vstack([np.hstack(row) for row in rows])[:side_px, :side_px])


class Inputs:
    """Each file is made when it is first asked for by name, such as `inputs["he.svs"]`. `times` multiplies its area."""

    def __init__(self, folder: Path, times: int) -> None:
        self.folder, self.times, self.side_px = folder / f"x{times}", times, round(2560 * math.sqrt(times))
        self.folder.mkdir(exist_ok=True)

    def __getitem__(self, name: str) -> Path:
        if not (path := self.folder / name).exists():
            getattr(self, "_" + name.replace(".", "_"))(path)
        return path

    @cache  # noqa: B019
    def _he(self):
        return mosaic("he/tnbc", self.side_px)

    def _he_svs(self, path, pixels=None):
        pixels = self._he() if pixels is None else pixels
        with tifffile.TiffWriter(path) as tiff:
            for factor in (1, 4, 16):
                text = f"Aperio Image Library\n|AppMag = 40|MPP = {PIXEL_UM}"
                options = {"tile": (240, 240), "compression": "jpeg", "description": text, "metadata": None}
                tiff.write(builders.shrink(pixels, factor), **options)

    def _ki67_svs(self, path):
        self._he_svs(path, mosaic("ihc/bcdata", self.side_px))

    def _strips_tif(self, path):
        tifffile.imwrite(path, self._he(), compression="lzw", predictor=True, rowsperstrip=16)

    def _he_zarr(self, path):
        builders.write_zarr(path, np.moveaxis(self._he(), 2, 0), "cyx", scale=PIXEL_UM, chunks=(1, 512, 512))

    def _he_dcm(self, path):
        jpeg = "1.2.840.10008.1.2.4.50", imagecodecs.jpeg_encode
        builders.write_dicom(
            path, self._he()[None, None], encode=jpeg, side=256, PhotometricInterpretation="YBR_FULL_422"
        )

    def _he_czi(self, path):
        from pylibCZIrw import czi

        with czi.create_czi(str(path), compression_options="zstd1:") as file:
            for y, x in product(range(0, self.side_px, 1024), repeat=2):
                file.write(self._he()[y : y + 1024, x : x + 1024, ::-1].copy(), (x, y))

    def _he_png(self, path):
        cv2.imwrite(str(path), self._he()[..., ::-1])

    _he_jpg = _he_png

    def _plex_tif(self, path):
        dapi = mosaic("fluo/pecot_polyps", self.side_px // 2, cv2.IMREAD_GRAYSCALE).astype(np.uint16) * 16
        names = ["DAPI", *(f"CD{number}" for number in range(1, 24))]
        planes = np.stack([np.roll(dapi, 7 * shift, 1) for shift in range(len(names))])
        metadata = {"axes": "CYX", "Channel": {"Name": names}, "PhysicalSizeX": 0.325, "PhysicalSizeY": 0.325}
        tifffile.imwrite(path, planes, ome=True, tile=(512, 512), compression="zlib", metadata=metadata)

    def _ish_tif(self, path):
        field, side_px = ish.simulate(5000, 6, 2, side_um=200).pixels, self.side_px * 2 // 5
        tissue.save_slide(path, np.pad(field, [(0, side_px - len(field))] * 2 + [(0, 0)], "wrap"), 0.2)

    def _smear_tif(self, path):
        amount, light, _ = smears.smear([smears.Stemline(1, 1)], 1000 * self.times, seed=5000)
        tissue.save_slide(path, smears.as_fluorescence(amount, light))

    def _regions_geojson(self, path):
        corners = range(0, self.side_px - 100, 115)
        circles = (shapely.Point(x + 55, y + 55).buffer(50) for x, y in product(corners, corners))
        tissue.save_regions(path, *((circle, "Tumor") for circle in circles))

    def _summary_csv(self, path, error=0):
        scores = np.random.default_rng(5000).normal([30, 0], [8, error], (1000 * self.times, 2)).sum(axis=1)
        rows = (f"slide {number},{score:.1f}\n" for number, score in enumerate(scores))
        path.write_text("slide,positive_percent\n" + "".join(rows), "utf-8")

    def _manual_csv(self, path):
        self._summary_csv(path, error=3)

    def _cells_geojson(self, path):
        qpcell.detect(self["he.svs"], path)

    def _other_geojson(self, path):
        qpcell.detect(self["he.svs"], path, model="watershed")

    def _third_geojson(self, path):
        qpcell.detect(self["he.svs"], path, model="dog", nuclei_only=True, measurements=None)
