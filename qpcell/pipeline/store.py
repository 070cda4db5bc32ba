"""Finished tiles on disk, so that memory is set by a tile and not by the slide."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qpcell.errors import OutputError
from qpcell.objects.table import ObjectTable


class TileStore:
    """One file of columns per tile, in a private folder that goes when the store does."""

    def __init__(self, parent: Path | None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix=".qpcell-tiles-", dir=parent))
        self._counts: dict[int, int] = {}
        self.discard = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def put(self, tile: int, table: ObjectTable) -> None:
        """Safe from several threads, for different tiles."""
        if not len(table):
            return
        try:
            np.savez(self._folder / f"{tile}.npz", allow_pickle=False, **table.to_arrays())
        except OSError as error:
            raise OutputError(
                f"Cannot store cells in {self._folder.parent}: {error.strerror}. Free some space there."
            ) from error
        self._counts[tile] = len(table)

    def tables(self) -> Iterator[ObjectTable]:
        """Yield the tiles in the plan's order, whichever finished first."""
        for tile in sorted(self._counts):
            with np.load(self._folder / f"{tile}.npz") as arrays:
                table = ObjectTable.from_arrays(arrays)
            yield table

    def __len__(self) -> int:
        return sum(self._counts.values())
