"""The slide at any scale, on one slide-wide grid."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qpcell.errors import UsageError
from qpcell.slides.filters import area_sampler, resize
from qpcell.slides.slide import Slide
from qpcell.slides.tiles import TileCache, paste_tiles

# Pixels are always computed in the same blocks of the grid, so no rounding can depend on the window asked for.
_BLOCK = (256, 128)
_CACHE_BYTES = 16 << 20
# A level this much coarser than the grid still serves, which saves decoding four times the pixels.
_LEVEL_TOLERANCE = 1.02

_Channels = tuple[int, ...]
_Read = Callable[[int, int, int, int, _Channels], np.ndarray]


class Resampled:
    """A slide on a grid whose pixel (i, j) covers full-resolution [i dx, (i + 1) dx) by [j dy, (j + 1) dy).

    Shrinking averages areas, and enlarging is bilinear. A position has the same value in every window that holds it.
    Any number of threads may read at once.
    """

    def __init__(self, slide: Slide, downsample_x: float, downsample_y: float) -> None:
        if not (0 < downsample_x < math.inf and 0 < downsample_y < math.inf):
            raise UsageError(f"Downsamples must be positive, not {downsample_x} and {downsample_y}.")
        self.slide, self.downsample_x, self.downsample_y = slide, downsample_x, downsample_y
        self.downsample_xy = np.array([downsample_x, downsample_y], float)
        self.width = max(1, math.ceil(slide.width / downsample_x - 1e-6))
        self.height = max(1, math.ceil(slide.height / downsample_y - 1e-6))
        self._cache = TileCache(_CACHE_BYTES)

        steps = [(downsample_x / level.downsample_x, downsample_y / level.downsample_y) for level in slide.levels]
        index = max((index for index, step in enumerate(steps) if min(step) * _LEVEL_TOLERANCE >= 1), default=0)
        level, (step_x, step_y) = slide.levels[index], steps[index]
        self._source: _Read = partial(_read_level, slide, index)
        # Halving is the cheapest way to shrink, and leaves the last step a small source for each block.
        width, height = level.width, level.height
        while max(step_x, step_y) >= 4:
            by_x, by_y = 2 if step_x >= 4 else 1, 2 if step_y >= 4 else 1
            width, height, step_x, step_y = -(-width // by_x), -(-height // by_y), step_x / by_x, step_y / by_y
            halved = partial(_read_halved, self._source, slide.dtype, by_x, by_y)
            self._source = partial(_read_extended, halved, width, height)
        self._step = _snap(step_x, self.width), _snap(step_y, self.height)

    def read(self, x: int, y: int, width: int, height: int, channels: Sequence[int] | None = None) -> np.ndarray:
        """Read a window into a new array of [height, width, channels]. Outside the image is its mirror image."""
        if width < 1 or height < 1:
            raise UsageError(f"A window of {width} × {height} pixels is empty.")
        wanted = tuple(range(len(self.slide.channel_names)) if channels is None else channels)
        if not wanted:
            raise UsageError("Choose at least one channel.")
        columns, rows = _mirrored(x, width, self.width), _mirrored(y, height, self.height)
        left, top = int(columns.min()), int(rows.min())
        inside = (left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)
        if self._step == (1, 1):
            window = self._source(*inside, wanted)
        else:
            window = np.empty((inside[3], inside[2], len(wanted)), self.slide.dtype)
            # Many channels stored apart go one by one, as the tiles of all of them would not fit the slide's cache.
            group = len(wanted) if self.slide.is_rgb or self.slide.channels_stored_together > 1 else 1
            for first in range(0, len(wanted), group):
                part = slice(first, first + group)
                paste_tiles(window[..., part], left, top, _BLOCK, partial(self._block, wanted[part]))
        if x < 0 or x + width > self.width:
            window = window.take(columns - left, axis=1)
        if y < 0 or y + height > self.height:
            window = window.take(rows - top, axis=0)
        return window

    def _block(self, channels: _Channels, column: int, row: int) -> np.ndarray:
        return self._cache.get((channels, column, row), partial(self._compute, channels, column, row))

    def _compute(self, channels: _Channels, column: int, row: int) -> np.ndarray:
        x, y = column * _BLOCK[0], row * _BLOCK[1]
        width, height = min(_BLOCK[0], self.width - x), min(_BLOCK[1], self.height - y)
        step_x, step_y = self._step
        if step_x.is_integer() and step_y.is_integer():
            return _read_shrunk(self._source, int(step_x), int(step_y), x, y, width, height, channels)

        source_window, resample = area_sampler(x, y, width, height, step_x, step_y)
        return resample(self._source(*source_window, channels))


def _snap(step: float, length: int) -> float:
    """Round a step to a whole number if that moves no pixel by more than a hundredth of its width."""
    return float(round(step)) if abs(step - round(step)) * length < 0.01 * step else step


def _mirrored(start: int, length: int, size: int) -> np.ndarray:
    positions = np.arange(start, start + length) % (2 * size)
    return np.minimum(positions, 2 * size - 1 - positions)


def _read_level(slide: Slide, index: int, x: int, y: int, width: int, height: int, channels: _Channels) -> np.ndarray:
    def read(x: int, y: int, width: int, height: int, channels: _Channels) -> np.ndarray:
        return slide.read(x, y, width, height, level=index, channels=channels)

    level = slide.levels[index]
    return _read_extended(read, level.width, level.height, x, y, width, height, channels)


def _read_extended(
    read: _Read, full_width: int, full_height: int, x: int, y: int, width: int, height: int, channels: _Channels
) -> np.ndarray:
    """Read a window, repeating the image's edge where the window passes it."""
    if 0 <= x <= full_width - width and 0 <= y <= full_height - height:
        return read(x, y, width, height, channels)
    columns = np.arange(x, x + width).clip(0, full_width - 1)
    rows = np.arange(y, y + height).clip(0, full_height - 1)
    left, top = int(columns[0]), int(rows[0])
    inside = read(left, top, int(columns[-1]) + 1 - left, int(rows[-1]) + 1 - top, channels)
    return inside.take(columns - left, axis=1).take(rows - top, axis=0)


def _read_halved(
    read: _Read, dtype: np.dtype, by_x: int, by_y: int, x: int, y: int, width: int, height: int, channels: _Channels
) -> np.ndarray:
    """Halve piece by piece, so that a chain of halvings needs little memory however long it is."""
    window = np.empty((height, width, len(channels)), dtype)
    for top in range(0, height, 256):
        for left in range(0, width, 1024):
            piece = window[top : top + 256, left : left + 1024]
            piece[:] = _read_shrunk(read, by_x, by_y, x + left, y + top, piece.shape[1], piece.shape[0], channels)
    return window


def _read_shrunk(
    read: _Read, by_x: int, by_y: int, x: int, y: int, width: int, height: int, channels: _Channels
) -> np.ndarray:
    return resize(read(x * by_x, y * by_y, width * by_x, height * by_y, channels), width, height)
