"""Text made a column at a time, so that the work per value is done in C."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from qpcell.objects.ragged import Offsets, offsets_of, take_runs
from qpcell.objects.table import is_absent

Column = bytes | list[bytes]
"""A text for each row, or one that every row shares."""


def joined_rows(columns: Sequence[Column], count: int) -> bytes:
    """Return the first row's texts, then the second row's, and so on."""
    pieces = [column if isinstance(column, bytes) else b"" for column in columns] * count
    for place, column in enumerate(columns):
        if not isinstance(column, bytes):
            pieces[place :: len(columns)] = column
    return b"".join(pieces)


def number_texts(
    columns: Sequence[NDArray[Any]], prefixes: Sequence[bytes], *, quote: bytes = b"", skip_absent: bool = False
) -> list[bytes]:
    """Return each row's numbers, each after its column's prefix, in the shortest text that reads back the same.

    Words such as NaN are quoted. `ABSENT` is empty, and with `skip_absent` so is its prefix.
    """
    words = [quote + word + quote for word in (b"NaN", b"Infinity", b"-Infinity")]
    arrays = [orjson.dumps(np.ascontiguousarray(each), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] for each in columns]
    source = np.frombuffer(b",".join([*arrays, b"".join([*prefixes, *words])]), np.uint8)
    commas = np.flatnonzero(source == ord(","))[: len(columns) * len(columns[0])]
    fixed_lengths = np.array(list(map(len, [*prefixes, *words])))
    fixed_starts = commas[-1] + 1 + offsets_of(fixed_lengths)

    # For each row and column, the two pieces of the source that it takes.
    starts, lengths = np.empty((2, len(columns[0]), len(columns), 2), np.int64)
    starts[..., 0], lengths[..., 0] = fixed_starts[: len(columns)], fixed_lengths[: len(columns)]
    firsts = np.append(0, commas[:-1] + 1)
    starts[..., 1], lengths[..., 1] = (each.reshape(len(columns), -1).T for each in (firsts, commas - firsts))
    for column, values in enumerate(columns):
        if not np.isfinite(values).all():
            rows = np.flatnonzero(~np.isfinite(values))
            word = len(prefixes) + (values[rows] > 0) + 2 * (values[rows] < 0)
            starts[rows, column, 1], lengths[rows, column, 1] = fixed_starts[word], fixed_lengths[word]
            lengths[is_absent(values), column, 0 if skip_absent else 1 :] = 0
    text = take_runs(source, starts.ravel(), lengths.ravel()).tobytes()
    return [text[start:end] for start, end in pairwise(offsets_of(lengths.sum(axis=(1, 2))).tolist())]


def _words(texts: Iterable[str]) -> NDArray[np.uint32]:
    return np.array(list(texts), "S4").view("<u4")


_PADDED = [f"{number:03}" for number in range(1000)]
_UNITS = _words([*_PADDED, *(f"{sign}{number}" for sign in ("", "-") for number in range(1000))])
_THOUSANDS = np.where(np.isin(np.arange(3000), [1000, 2000]), 0, _UNITS)
_DECIMALS = [_words(f".{number:02}".rstrip("0").rstrip(".") + end for number in range(100)) for end in ",]"]
_NEXT_VERTEX = _words([",["])


def ring_texts(xy: NDArray[np.float64], ring_offsets: Offsets) -> list[bytes]:
    """Return `[x,y],[x,y]...` for each ring, with two decimals at most.

    Every three digits are looked up as a four-byte word whose padding is then deleted, which takes under half the time
    of the fastest JSON library.
    """
    if not len(xy):
        return []
    fields = [_NEXT_VERTEX, *_digits(xy[:, 0], _DECIMALS[0]), *_digits(xy[:, 1], _DECIMALS[1])]
    # Each field is only as wide as its longest word, so little padding is left.
    *places, width = offsets_of([*((int(words.max()).bit_length() + 7) // 8 for words in fields[:-1]), 4]).tolist()
    vertices = np.empty((len(xy), width), np.uint8)
    for place, words in zip(places, fields, strict=True):
        vertices[:, place : place + 4].view("<u4")[:, 0] = words
    text = vertices.tobytes()
    return [text[start + 1 : end].replace(b"\0", b"") for start, end in pairwise((ring_offsets * width).tolist())]


def _digits(values: NDArray[np.float64], decimals: NDArray[np.uint32]) -> list[NDArray[np.uint32]]:
    """Return the words of each value: its sign and first digits, further groups of three, and its decimals."""
    signed = np.rint(values * 100)
    hundredths = np.abs(signed)
    largest = int(hundredths.max())
    hundredths = hundredths.astype(np.int32 if largest < 2**31 else np.int64)
    leading, rest = (signed < 0) * np.int16(1000) + np.int16(1000), hundredths // 100
    words = [decimals.take(hundredths - rest * 100)]
    for group in range((len(str(largest // 100)) + 2) // 3):
        higher = rest // 1000
        words.append((_THOUSANDS if group else _UNITS).take(rest - higher * 1000 + leading * (higher == 0)))
        rest = higher
    return words[::-1]
