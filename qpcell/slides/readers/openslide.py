"""MIRAX, Leica, Ventana, Philips and the other formats that OpenSlide reads."""

from pathlib import Path
from typing import Any

import numpy as np

from qpcell.extras import needs_extra
from qpcell.slides.calibration import pixel_size, to_um
from qpcell.slides.reader import Header, Reader, Selection

with needs_extra("openslide", "This scanner's format"):
    import openslide


class OpenSlideReader(Reader):
    """Cropped to the scanner's bounds where all four are given, as in QuPath."""

    def __init__(self, path: Path, selection: Selection) -> None:
        selection.check_single_image()
        self._slide = slide = openslide.OpenSlide(path)
        properties: dict[str, Any] = dict(slide.properties)
        bounds: list[Any] = [properties.get(f"openslide.bounds-{name}") for name in ("x", "y", "width", "height")]
        x, y, width, height = (0, 0, *slide.dimensions) if None in bounds else map(int, bounds)
        sizes = list(slide.level_dimensions)
        if (width, height) != slide.dimensions:
            sizes = [(max(1, int(width / step)), max(1, int(height / step))) for step in slide.level_downsamples]
        self._background = np.frombuffer(
            bytes.fromhex(properties.get("openslide.background-color", "FFFFFF")), np.uint8
        )
        offset: list[Any] = [properties.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY"]
        self.header = Header(
            format=f"{properties['openslide.vendor']} (OpenSlide)",
            level_sizes=sizes,
            tile_sizes=[(512, 512)] * len(sizes),
            downsamples=[(step, step) for step in slide.level_downsamples],
            dtype=np.dtype(np.uint8),
            channels=3,
            samples=3,
            is_rgb=True,
            tagged_pixel_size_um=pixel_size(*(to_um(properties.get(f"openslide.mpp-{axis}"), "µm") for axis in "xy")),
            origin_px=(x, y),
            offset_from_centre_nm=None if None in offset else (float(offset[0]), float(offset[1])),
        )

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray:
        import cv2

        rows, columns = self.tile_slices(level, column, row)
        step, (x, y) = self._slide.level_downsamples[level], self.header.origin_px
        corner = x + round(columns.start * step), y + round(rows.start * step)
        rgba = np.asarray(
            self._slide.read_region(corner, level, (columns.stop - columns.start, rows.stop - rows.start))
        )
        alpha = rgba[..., 3:]
        if rgba.view("<u4").min() >> 24 == 255:
            return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        if not alpha.any():
            return np.full((*alpha.shape[:2], 3), self._background)
        opacity = alpha.astype(np.uint16)
        return ((rgba[..., :3] * opacity + self._background * (255 - opacity) + 127) // 255).astype(np.uint8)

    def close(self) -> None:
        self._slide.close()


open_reader = OpenSlideReader
