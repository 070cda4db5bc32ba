"""Intensity statistics of many objects' pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.measure.hulls import Floats
from qpcell.objects.ragged import offsets_of
from qpcell.objects.raster import Runs

Channels = dict[str, NDArray[np.generic]]


@dataclass(frozen=True, eq=False)
class Intensities:
    """One channel's pixels, for each of many objects. A statistic of no pixels is NaN; NaN pixels are left out."""

    count: NDArray[np.int64]
    sum: Floats
    sum_of_squares: Floats
    min: Floats
    max: Floats
    samples: tuple[tuple[NDArray[np.generic], NDArray[np.int64]], ...]
    """The pixel values and how many belong to each object, for the median."""

    @classmethod
    def of(cls, values: NDArray[np.generic], count: NDArray[np.int64]) -> Self:
        """Take the pixels of all objects, joined end to end."""
        filled = count > 0
        starts = offsets_of(count)[:-1][filled]
        wide = values.astype(np.float64)
        total, squares = np.zeros((2, len(count)))
        low, high = np.full((2, len(count)), np.nan)
        total[filled] = np.add.reduceat(wide, starts)
        if not np.isfinite(total).all() and not (known := np.isfinite(wide)).all():
            return cls.of(values[known], np.diff(offsets_of(known)[offsets_of(count)]))
        squares[filled] = np.add.reduceat(np.square(wide, out=wide), starts)
        low[filled], high[filled] = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        return cls(count, total, squares, low, high, ((values, count),))

    def __or__(self, other: Self) -> Self:
        """Pool two parts of the same objects that share no pixel."""
        return type(self)(
            self.count + other.count,
            self.sum + other.sum,
            self.sum_of_squares + other.sum_of_squares,
            np.fmin(self.min, other.min),
            np.fmax(self.max, other.max),
            self.samples + other.samples,
        )

    @property
    def mean(self) -> Floats:
        return self.sum / np.where(self.count, self.count, np.nan)

    @property
    def variance(self) -> Floats:
        """With the divisor n - 1; 0 for a single pixel."""
        return np.maximum(self.sum_of_squares - self.sum * self.mean, 0) / np.maximum(self.count - 1, 1)

    @property
    def std_dev(self) -> Floats:
        return np.sqrt(self.variance)

    @property
    def range(self) -> Floats:
        return self.max - self.min

    @property
    def median(self) -> Floats:
        # One sort of integers: the owner in the high half, and the float's bits, put in order, in the low half.
        values = np.concatenate([values for values, _ in self.samples]).astype(np.float32)
        owners = np.concatenate([np.repeat(np.arange(len(count)), count) for _, count in self.samples])
        keys = np.sort((owners << 32) + _ordered(values.view(np.int32)))
        filled = self.count > 0
        starts, count = offsets_of(self.count)[:-1][filled], self.count[filled]
        middle = keys[np.stack([starts + (count - 1) // 2, starts + count // 2])].astype(np.int32)
        medians = np.full(len(filled), np.nan)
        medians[filled] = _ordered(middle).view(np.float32).mean(axis=0, dtype=np.float64)
        return medians


class MeasuredImage:
    """Layers of one size, each with the way to turn its pixels into channels. Only objects' pixels are converted."""

    def __init__(self, layers: Sequence[tuple[np.ndarray, Callable[[np.ndarray], Channels]]]) -> None:
        self.height, self.width, _ = layers[0][0].shape
        self._layers = layers

    def intensities(self, runs: Runs, objects: int) -> dict[str, Intensities]:
        """Return each channel's pixels under the runs."""
        count = runs.pixel_counts(objects)
        return {
            name: Intensities.of(values[0, : count.sum()], count)
            for image, to_channels in self._layers
            # OpenCV takes no empty image.
            for name, values in to_channels(runs.pixels(image)[None] if count.any() else image[:1, :1]).items()
        }


def _ordered(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Map the bits of floats to integers in the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
