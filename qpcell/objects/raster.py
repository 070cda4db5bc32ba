"""Which pixels lie in which polygon. As in QuPath, a pixel is inside if its centre is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import offsets_of, owners_of, ranges, take_runs

# A point where an outline crosses a row is one integer that sorts by owner, then row, then column.
_BITS = 20
_MASK = (1 << _BITS) - 1


@dataclass(frozen=True, eq=False)
class Runs:
    """Horizontal runs of pixels, `start` <= column < `stop`, ordered by owner, row and column."""

    owner: NDArray[np.int64]
    row: NDArray[np.int64]
    start: NDArray[np.int64]
    stop: NDArray[np.int64]

    @classmethod
    def _between(cls, first: NDArray[np.int64], last: NDArray[np.int64]) -> Self:
        return cls(first >> 2 * _BITS, first >> _BITS & _MASK, first & _MASK, last & _MASK)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return self.stop - self.start

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """Return every pixel of every run, one after another."""
        return take_runs(image.reshape(-1, *image.shape[2:]), self.row * image.shape[1] + self.start, self.lengths)

    def pixel_counts(self, owners: int) -> NDArray[np.int64]:
        return np.diff(offsets_of(self.lengths)[np.searchsorted(self.owner, np.arange(owners + 1))])


def pixel_runs(polygons: Geometries, width: int, height: int) -> Runs:
    """Return the pixels of each polygon within an image. Polygons may overlap, and have holes or several parts."""
    crossings = np.sort(_crossings(polygons, width, height))
    first, last = crossings[::2], crossings[1::2]
    filled = first < last
    return Runs._between(first[filled], last[filled])


def split_runs(first: Geometries, second: Geometries, width: int, height: int) -> tuple[Runs, Runs, Runs]:
    """For each pair of polygons, return the pixels in the first only, in the second only, and in both."""
    tagged = np.concatenate([_crossings(first, width, height) << 1, _crossings(second, width, height) << 1 | 1])
    tagged.sort()
    crossings = tagged >> 1
    inside = np.bitwise_xor.accumulate((tagged & 1).astype(np.uint8) + 1)[:-1]
    inside *= crossings[:-1] < crossings[1:]
    first_only, second_only, both = (
        Runs._between(crossings[at], crossings[at + 1]) for at in (np.flatnonzero(inside == zone) for zone in (1, 2, 3))
    )
    return first_only, second_only, both


def border_runs(runs: Runs, width: int, height: int) -> Runs:
    """Return each owner's pixels that have a 4-neighbour outside it. The edge of the image is not outside."""
    pixels = ranges(runs.owner << 2 * _BITS | runs.row << _BITS | runs.start, runs.lengths)
    row, column = pixels >> _BITS & _MASK, pixels & _MASK
    exposed = np.zeros(len(pixels), bool)
    steps = {-1: column > 0, 1: column < width - 1, -1 << _BITS: row > 0, 1 << _BITS: row < height - 1}
    for step, in_image in steps.items():
        exposed |= in_image & (pixels.take(np.searchsorted(pixels, pixels + step), mode="clip") != pixels + step)
    return Runs._between(pixels[exposed], pixels[exposed] + 1)


def paint_labels(polygons: Geometries, width: int, height: int, dtype: DTypeLike = np.int32) -> np.ndarray:
    """Return an image in which polygon i has the value i + 1. Where polygons overlap, the later one wins."""
    runs = pixel_runs(polygons, width, height)
    labels = np.zeros(height * width, dtype)
    labels[ranges(runs.row * width + runs.start, runs.lengths)] = np.repeat(runs.owner.astype(dtype) + 1, runs.lengths)
    return labels.reshape(height, width)


def _crossings(polygons: Geometries, width: int, height: int) -> NDArray[np.int64]:
    if max(width, height) > _MASK or len(polygons) >> 22:
        raise ValueError(f"{len(polygons)} polygons on {width} x {height} px are too many for one raster.")
    x, y = polygons.xy[:, 0] - 0.5, polygons.xy[:, 1] - 0.5
    # A centre exactly on an outline belongs to the polygon above it or to its left, as in ImageJ.
    next_row = (np.floor(y).clip(-1, height - 1) + 1).astype(np.int64)
    rows_crossed = np.abs(np.diff(next_row, append=0))
    rows_crossed[polygons.ring_offsets[1:] - 1] = 0
    offsets = offsets_of(rows_crossed)
    edges = owners_of(offsets)
    rows = (np.minimum(next_row[:-1], next_row[1:]) - offsets[:-2]).take(edges) + np.arange(len(edges))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # level edges cross no row
        slopes = (x[1:] - x[:-1]) / (y[1:] - y[:-1])
    columns = (rows - y.take(edges)) * slopes.take(edges) + (x + 1).take(edges)
    owners = np.repeat(np.arange(len(polygons)) << 2 * _BITS, np.diff(offsets[polygons.vertex_offsets]))
    return owners | rows << _BITS | columns.clip(0, width).astype(np.int64)
