"""Text made a column at a time, so that the work per value is done in C."""

from collections.abc import Sequence

import numpy as np
import orjson
from numpy.typing import NDArray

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


def number_texts(values: NDArray[np.number], quote: bytes = b"") -> list[bytes]:
    """Return the shortest text that reads back as each value. Words such as NaN are quoted; `ABSENT` is empty."""
    texts = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    odd = np.flatnonzero(~np.isfinite(values))
    if len(odd):
        kinds = np.select([is_absent(values[odd]), values[odd] > 0, values[odd] < 0], [0, 1, 2], 3)  # type: ignore[arg-type]
        words = [b"", *(quote + word + quote for word in (b"Infinity", b"-Infinity", b"NaN"))]
        for row, kind in zip(odd.tolist(), kinds.tolist(), strict=True):
            texts[row] = words[kind]
    return texts
