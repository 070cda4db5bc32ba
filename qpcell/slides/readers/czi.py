"""Zeiss CZI, through Zeiss's own library. Each scene is a series, as in QuPath."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from qpcell.extras import needs_extra
from qpcell.slides.calibration import pixel_size, to_um
from qpcell.slides.reader import Header, Reader, Selection

with needs_extra("czi", "A CZI file"):
    from pylibCZIrw import czi

_DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
# Sub-blocks are large and do not line up with tiles, so the library keeps the last few.
_CACHE_BYTES = 128 << 20


class CziReader(Reader):
    def __init__(self, path: Path, selection: Selection) -> None:
        self._file = file = czi.CziReader(str(path), cache_options=czi.CacheOptions(max_memory_usage=_CACHE_BYTES))
        xml = ElementTree.fromstring(file.raw_metadata or "<ImageDocument/>")
        scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        named = {scene.get("Index"): scene.get("Name", "") for scene in xml.iterfind(".//Dimensions/S/Scenes/Scene")}
        names = [named.get(str(scene), "") for scene in scenes]
        series = selection.choose_series(names)
        self._scene, self._area = list(scenes.items())[series]
        counts = {axis: stop for axis, (_, stop) in file.total_bounding_box.items()}
        z, t = selection.choose_plane(counts["Z"], counts["T"])
        # Channels may differ in depth; they are all read at the greatest.
        self._pixel_type = max(file.pixel_types.values(), key=lambda name: np.dtype(_DTYPES[name]).itemsize)
        samples = 3 if self._pixel_type.startswith("Bgr") else 1
        self._steps = self._find_steps()
        sizes = [(max(1, self._area.w // step), max(1, self._area.h // step)) for step in self._steps]
        sides_um = (to_um(xml.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "XY")
        self.header = Header(
            format="Zeiss CZI",
            level_sizes=sizes,
            tile_sizes=[(1024, 1024)] * len(sizes),
            downsamples=[(step, step) for step in self._steps],
            dtype=np.dtype(_DTYPES[self._pixel_type]),
            channels=counts["C"] * samples,
            samples=samples,
            channel_names=[
                each.get("Name") for each in xml.iterfind(".//Information/Image/Dimensions/Channels/Channel")
            ],
            is_rgb=samples == 3 and counts["C"] == 1,
            tagged_pixel_size_um=pixel_size(*sides_um),
            series=series,
            series_names=names,
            z=z,
            z_count=counts["Z"],
            t=t,
            t_count=counts["T"],
        )

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray:
        rows, columns = self.tile_slices(level, column, row)
        step, header = self._steps[level], self.header
        width, height = columns.stop - columns.start, rows.stop - rows.start
        # The library rounds the size of its result down, in single precision, so it is given a little more.
        area = (
            self._area.x + columns.start * step,
            self._area.y + rows.start * step,
            width * step + step // 2,
            height * step + step // 2,
        )
        pixels = self._file.read(
            area,
            plane={"C": plane, "Z": header.z, "T": header.t},
            scene=self._scene,
            zoom=1 / step,
            pixel_type=self._pixel_type,
            background_pixel=(float(header.is_rgb),) * 3,
        )
        return np.ascontiguousarray(pixels[..., ::-1])

    def close(self) -> None:
        self._file.close()

    def _find_steps(self) -> list[int]:
        """The downsamples of the scene's stored levels, which are powers of 2 or of 3."""
        ratios = set()

        def note(index: int, block: Any) -> bool:
            stored = max(block.physicalSize.w, block.physicalSize.h)
            ratios.add(max(block.logicalRect.w, block.logicalRect.h) / stored)
            return True

        self._file.enumerate_subblocks_subset(note, roi=self._area)
        base = 3 if round(min((ratio for ratio in ratios if ratio > 1.5), default=2)) == 3 else 2
        return sorted({1} | {base ** max(0, round(math.log(ratio, base))) for ratio in ratios})


open_reader = CziReader
