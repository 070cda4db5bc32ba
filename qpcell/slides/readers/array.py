"""Arrays in memory."""

import numpy as np

from qpcell.errors import InputError
from qpcell.slides.colours import looks_like_alpha, without_alpha
from qpcell.slides.reader import Header, Reader, Selection


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an array of three axes starts with its channels. Up to four at the end are always channels."""
    return shape[2] > 4 and shape[0] < min(shape[1:])


class ArrayReader(Reader):
    """[height, width] or [height, width, channels]; or [channels, height, width] if the first axis is the shortest."""

    def __init__(self, pixels: np.ndarray, selection: Selection, format: str = "array") -> None:
        if pixels.ndim not in (2, 3):
            raise InputError(f"its shape is {pixels.shape}. Give [height, width] or [height, width, channels]")
        pixels = np.atleast_3d(pixels)
        channels_first = is_channels_first(pixels.shape)
        if channels_first:
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.shape[2] == 4 and pixels.size and looks_like_alpha(pixels[::4, ::4, 3]):
            pixels = without_alpha(pixels)
        selection.check_single_image()
        self._pixels = pixels
        height, width, channels = pixels.shape
        self.header = Header(
            format=format,
            level_sizes=[(width, height)],
            tile_sizes=[(512, 512)],
            dtype=pixels.dtype,
            channels=channels,
            samples=1 if channels_first else channels,
            is_rgb=channels == 3 and (pixels.dtype == np.uint8 or not channels_first),
        )

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray:
        samples = self.header.samples
        return self._pixels[*self.tile_slices(level, column, row), plane * samples : (plane + 1) * samples]

    def close(self) -> None:
        pass
