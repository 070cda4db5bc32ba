"""Finished tiles on disk, so that memory is set by a tile and an interrupted run loses nothing."""

import shutil
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from qpcell.destination import HIDDEN, explained, hidden_beside, temporary_beside
from qpcell.errors import OutputError
from qpcell.objects.table import ObjectTable

_Columns = dict[str, tuple[str, tuple[int, ...], bytearray]]


def packed(table: ObjectTable) -> bytes:
    """Return a tile's file: the type, shape and bytes of each column, and a checksum."""
    columns = {name: (each.dtype.str, each.shape, each.tobytes()) for name, each in table.to_arrays().items()}
    contents = msgspec.msgpack.encode(columns)
    return contents + _checksum(contents)


def _checksum(contents: bytes | memoryview) -> bytes:
    return zlib.crc32(contents, 1).to_bytes(4)


class TileStore:
    """A folder with one file for each tile of a plan."""

    def __init__(self, folder: Path, output: Path) -> None:
        self.folder, self._output = folder, output

    @classmethod
    def temporary(cls, parent: Path | None) -> Self:
        """Return a store whose folder goes when it does."""
        with explained(parent or Path(tempfile.gettempdir())):
            folder = Path(tempfile.mkdtemp(prefix=f"{HIDDEN}-tiles-", dir=parent))
        store = cls(folder, folder)
        weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
        return store

    @classmethod
    def resumable(cls, output: Path, number: int, key: str) -> Self:
        """Return the store of a locked output, with the tiles of an earlier run if that had the same key."""
        folder = hidden_beside(output, f"tiles{number}-{key}")
        with explained(output):
            for other in output.parent.glob(hidden_beside(output, f"tiles{number}-*").name):
                if other != folder:
                    shutil.rmtree(other)
            folder.mkdir(exist_ok=True)
        return cls(folder, output)

    def make_temporary(self) -> None:
        """There is nothing left to resume: keep the tiles only for as long as this store lives."""
        with explained(self._output):
            self.folder = self.folder.rename(temporary_beside(self._output))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def discard_if_empty(self) -> None:
        if self.folder.suffix != ".partial" and not any(self.folder.glob("*.tile")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def put(self, tile: int, contents: bytes) -> None:
        with explained(self._output):
            self._file(tile).write_bytes(contents)

    def get(self, tile: int) -> ObjectTable | None:
        """Return None for a tile that is missing, or that was cut short or damaged."""
        try:
            contents = self._file(tile).read_bytes()
        except OSError:
            return None
        if contents[-4:] != _checksum(memoryview(contents)[:-4]):
            return None
        columns = msgspec.msgpack.decode(memoryview(contents)[:-4], type=_Columns)
        arrays = {name: np.frombuffer(data, kind).reshape(shape) for name, (kind, shape, data) in columns.items()}
        return ObjectTable.from_arrays(arrays)

    def table(self, tile: int) -> ObjectTable:
        if (table := self.get(tile)) is None:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise OutputError(f"The stored cells in {self.folder} were damaged or removed. Run the slide again.")
        return table

    def _file(self, tile: int) -> Path:
        return self.folder / f"{tile}.tile"
