"""Taking a plan's tiles to the store and the output, from wherever an earlier run stopped."""

import logging
import os
import shutil
import time
import zlib
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qpcell.destination import written_whole
from qpcell.errors import OutputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.geojson import writer
from qpcell.objects.formats.registry import format_of
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.options import Settings
from qpcell.pipeline.plan import Box
from qpcell.pipeline.schedulers import over_cores
from qpcell.pipeline.store import TileStore, packed
from qpcell.pipeline.survey import Survey

TileTask = Callable[[Box], ObjectTable]
"""Returns the objects that a tile's core owns. It needs nothing from other tiles, and pickles for other processes."""

_CHECKPOINT_S = 10
# Sparse tissue has this many cells, with and without measurements, in the store and a compact output.
_LEAST_BYTES_PER_MM2 = {True: 500 * 2000, False: 500 * 500}
# After this many tiles, their own sizes say more.
_TILES_TO_JUDGE_BY = 16

logger = logging.getLogger(__name__)


class _Finished(NamedTuple):
    objects: int
    stored: bytes
    texts: list[bytes]


class _Checkpoint(NamedTuple):
    """How much of the GeoJSON is safely on disk."""

    tiles: int = 0
    objects: int = 0
    length: int = 0


class Tiling:
    def __init__(self, task: TileTask, cores: list[Box], store: TileStore, survey: Survey, settings: Settings) -> None:
        self._task, self._cores, self._store, self._survey, self._settings = task, cores, store, survey, settings
        self._count = 0

    def run(self, output: Path | None, provenance: dict[str, Any]) -> int:
        """Fill the store, write `output` meanwhile, and return the number of objects."""
        if output is not None and format_of(output) == "geojson":
            self._write_geojson(output, provenance)
            return self._count
        with closing(self._tiles(0, as_text=False)) as tiles:
            if output is not None:
                cells = Objects(lambda: (self._store.table(tile) for tile, _ in tiles), provenance)
                cells.write(output, overwrite=True)
            for _ in tiles:
                pass
        return self._count

    def _write_geojson(self, output: Path, provenance: dict[str, Any]) -> None:
        """The workers make the text, and the file grows in the store, where a later run can go on with it."""
        growing, note = self._store.folder / "geojson", self._store.folder / "checkpoint"
        with written_whole(output) as partial_file:
            start = _read_checkpoint(note, growing)
            self._count, saved = start.objects, time.monotonic()
            with growing.open("ab") as file, closing(self._tiles(start.tiles, as_text=True)) as tiles:
                file.truncate(start.length)
                file.write(b"" if start.length else writer.opening(provenance))
                first = not start.objects
                for tile, texts in tiles:
                    for text in texts:
                        file.write(text[1:] if first else text)
                        first = False
                    if time.monotonic() - saved > _CHECKPOINT_S:
                        file.flush()
                        os.fsync(file.fileno())
                        line = b"%d %d %d" % _Checkpoint(tile + 1, self._count, growing.stat().st_size)
                        note.write_bytes(b"%b %d" % (line, zlib.crc32(line)))
                        saved = time.monotonic()
                file.write(writer.ENDING)
            growing.replace(partial_file)

    def _tiles(self, first: int, *, as_text: bool) -> Generator[tuple[int, list[bytes]], None, None]:
        """Yield each tile from `first` on, with its text, once it is in the store."""
        cores, store, progress = self._cores, self._store, self._settings.progress
        missing = {tile: cores[tile] for tile in range(first, len(cores)) if store.get(tile) is None}
        if len(missing) < len(cores):
            done = len(cores) - len(missing)
            logger.info("%s: resuming, with %d of %d tiles done.", self._survey.view.slide.name, done, len(cores))
        total_px, done_px, done_bytes, done = sum(core.area for core in missing.values()), 0, 0, 0
        tissue_mm2 = total_px * (self._survey.pixel_size_um / 1000) ** 2 * self._survey.tissue.mask.mean()
        self._check_space(tissue_mm2 * _LEAST_BYTES_PER_MM2[self._settings.measurements is not None])
        progress("Detecting", 0)
        job = partial(_finish, self._task, as_text)
        with closing(over_cores(job, list(missing.values()), self._settings)) as results:
            for tile in range(first, len(cores)):
                if tile in missing:
                    count, stored, texts = next(results)
                    store.put(tile, stored)
                    done, done_px = done + 1, done_px + cores[tile].area
                    done_bytes += len(stored) + sum(map(len, texts))
                    if done % _TILES_TO_JUDGE_BY == 0:
                        # The rest may be much emptier, so only a clear shortfall ends the run.
                        self._check_space(done_bytes * (total_px / done_px - 1), sure_share=1 / 3)
                    progress("Detecting", done_px / total_px)
                else:
                    table = store.table(tile)
                    count, texts = len(table), writer.feature_texts(table) if as_text else []
                self._count += count
                yield tile, texts

    def _check_space(self, needed_bytes: float, sure_share: float = 1) -> None:
        free_bytes = shutil.disk_usage(self._store.folder).free
        if free_bytes < needed_bytes * sure_share:
            raise OutputError(
                f"{self._survey.view.slide.name} needs at least {needed_bytes * sure_share / 1e6:,.1f} MB more in "
                f"{self._store.folder.parent}, which has {free_bytes / 1e6:,.1f} MB free. "
                "Free some space and run it again."
            )


def _finish(task: TileTask, as_text: bool, core: Box) -> _Finished:
    """All the work on a tile that need not be done in order."""
    table = task(core)
    return _Finished(len(table), packed(table), writer.feature_texts(table) if as_text else [])


def _read_checkpoint(note: Path, growing: Path) -> _Checkpoint:
    with suppress(OSError, ValueError):
        line, _, checksum = note.read_bytes().rpartition(b" ")
        if zlib.crc32(line) == int(checksum):
            checkpoint = _Checkpoint(*map(int, line.split()))
            if growing.stat().st_size >= checkpoint.length:
                return checkpoint
    note.unlink(missing_ok=True)
    return _Checkpoint()
