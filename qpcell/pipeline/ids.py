"""Ids that come out the same whenever the same cell is found the same way.

Each reads xxxxxxxx-ce11-8xxx-xxxx-xxxxxxxxxxxx, by which the QuPath scripts tell qpcell's objects from the user's.
"""

import hashlib
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray


def run_key(facts: Any) -> bytes:
    """Condense whatever decides the outlines."""
    return hashlib.sha256(orjson.dumps(facts, option=orjson.OPT_SORT_KEYS)).digest()[:16]


def cell_ids(key: bytes, centres_px: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Return version 8 UUIDs, which differ within a run wherever the centres do by a sixteenth of a pixel."""
    # Odd factors lose nothing, and spread neighbours over Java's hash tables.
    position = np.rint(centres_px * 16).astype(np.uint32) * np.array([0x9E3779B1, 0x85EBCA77], np.uint32)
    ids = np.tile(np.frombuffer(key, np.uint8), (len(centres_px), 1))
    ids[:, [0, 1, 2, 3, 12, 13, 14, 15]] ^= position.astype(">u4", order="C").view(np.uint8).reshape(-1, 8)
    ids[:, 4:6] = 0xCE, 0x11
    ids[:, 6] = ids[:, 6] & 0x0F | 0x80
    ids[:, 8] = ids[:, 8] & 0x3F | 0x80
    return ids


def are_qpcells(ids: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Say which objects qpcell made. The ids still tell after an export from QuPath, which drops the provenance."""
    return (ids[:, 4] == 0xCE) & (ids[:, 5] == 0x11) & (ids[:, 6] >> 4 == 8)
