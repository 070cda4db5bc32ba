"""UUIDs as rows of 16 bytes. A row of zeros means no id."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

is_uuid = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}").fullmatch
_DIGIT_PLACES = np.delete(np.arange(36), [8, 13, 18, 23])


def ids_to_text(ids: NDArray[np.uint8]) -> NDArray[np.bytes_]:
    """Return each id in its usual 36 characters, or empty."""
    text = np.full((len(ids), 36), ord("-"), np.uint8)
    text[:, _DIGIT_PLACES] = np.frombuffer(ids.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text[~ids.any(axis=1)] = 0
    return text.view("S36").ravel()


def ids_from_text(texts: Sequence[str | None]) -> NDArray[np.uint8]:
    """Any text that is not a UUID means no id."""
    digits = "".join([text if text and is_uuid(text) else "0" * 32 for text in texts]).replace("-", "")
    return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, 16)
