"""Runs of unequal length, joined end to end in one array."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Offsets = NDArray[np.int64]


def offsets_of(counts: ArrayLike) -> Offsets:
    """Return where runs of these lengths start, and lastly where they end."""
    offsets = np.zeros(np.size(counts) + 1, np.int64)
    np.add.accumulate(np.asarray(counts, np.int64), out=offsets[1:])
    return offsets


def owners_of(offsets: Offsets) -> NDArray[np.int64]:
    """Return, for each element, the index of the run that holds it."""
    return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])


def ranges(starts: NDArray[np.integer], counts: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return `arange(start, start + count)` for each pair, joined end to end."""
    joined = np.repeat(starts - offsets_of(counts)[:-1], counts)
    joined += np.arange(len(joined))
    return joined


def take_runs(rows: np.ndarray, starts: NDArray[np.integer], counts: NDArray[np.integer]) -> np.ndarray:
    """Return `rows[ranges(starts, counts)]` without making an index for every row.

    A block of one size is copied for each run, and the next run overwrites what was too much.
    """
    rows, offsets = np.ascontiguousarray(rows), offsets_of(counts)
    size = min(int(counts.max(initial=1)), 3 * int(offsets[-1]) // len(offsets)) or 1
    joined, last = np.empty((offsets[-1] + size, *rows.shape[1:]), rows.dtype), len(rows) - size
    _blocks(joined, size)[offsets[:-1]] = _blocks(rows, size)[np.minimum(starts, last)]
    rest = np.flatnonzero((counts > size) | (starts > last))
    _blocks(joined, 1)[ranges(offsets[rest], counts[rest])] = _blocks(rows, 1)[ranges(starts[rest], counts[rest])]
    return joined[:-size]


def _blocks(rows: np.ndarray, size: int) -> np.ndarray:
    """View the `size` rows that begin at each row as one element."""
    row_bytes = rows[:1].nbytes
    return np.ndarray(len(rows) - size + 1, (np.void, size * row_bytes), rows, strides=row_bytes)
