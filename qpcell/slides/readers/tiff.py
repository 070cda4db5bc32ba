"""TIFF and its dialects, through tifffile."""

import re
from pathlib import Path

import numpy as np
import tifffile

from qpcell.slides.calibration import pixel_size, to_um
from qpcell.slides.reader import Header, Reader, Selection


class TiffReader(Reader):
    def __init__(self, path: Path, selection: Selection) -> None:
        self._file = tifffile.TiffFile(path)
        self._file.filehandle.set_lock(True)
        series = self._file.series[selection.choose_series([each.name for each in self._file.series])]
        self._pages = [list(level.pages) for level in series.levels]
        keys = [level.keyframe for level in series.levels]
        key = keys[0]
        found = re.search(r'(?:PhysicalSizeX="|MPP = )([\d.]+)', key.description)
        self.header = Header(
            format="TIFF",
            level_sizes=[(page.imagewidth, page.imagelength) for page in keys],
            tile_sizes=[(page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip) for page in keys],
            dtype=key.dtype,
            channels=key.samplesperpixel * len(self._pages[0]),
            samples=key.shaped[-1],
            is_rgb=key.samplesperpixel == 3,
            tagged_pixel_size_um=pixel_size(to_um(found and found[1], "um"), None),
        )

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray | None:
        key = self._pages[level][0].keyframe
        page = self._pages[level][plane // key.shaped[0]]
        (width, height), (across, down) = self.header.level_sizes[level], self.header.tile_sizes[level]
        index = (plane % key.shaped[0] * -(-height // down) + row) * -(-width // across) + column
        handle = self._file.filehandle
        with handle.lock:
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
        return key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]

    def close(self) -> None:
        self._file.close()


open_reader = TiffReader
