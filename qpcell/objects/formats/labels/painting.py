"""Objects painted into a pyramid of tiles. They wait in a temporary file, by row of tiles, so any order will do."""

import logging
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import IO, Any

import numpy as np
from imagecodecs import zstd_decode, zstd_encode
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import ranges
from qpcell.objects.raster import paint_labels
from qpcell.objects.table import ObjectType
from qpcell.objects.validity import importable
from qpcell.slides.slide import MAX_SIDE_PX

logger = logging.getLogger(__name__)

TILE_PX = 512
LEVEL_FACTOR = 4
_LARGEST_TOP_LEVEL_PX = 2048

Tile = NDArray[np.unsignedinteger] | None
"""`TILE_PX` square, or `None` where it is all background."""


class _Spool:
    """Lists of values, by key, in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def add(self, key: Hashable, value: Any) -> None:
        place = self._file.seek(0, 2)
        self._places[key].append((place, self._file.write(zstd_encode(pickle.dumps(value), 1))))

    def take(self, key: Hashable) -> Iterator[Any]:
        for place, size in self._places.pop(key, ()):
            self._file.seek(place)
            yield pickle.loads(zstd_decode(self._file.read(size)))


class Pyramid:
    """An object's label is its place in the file, from 1. Where objects overlap, the later one wins.

    Annotations are painted only if there are no detections, cells or tiles, as they would hide those.
    """

    def __init__(self, objects: Objects, scratch: IO[bytes]) -> None:
        self._spool = _Spool(scratch)
        slide = objects.provenance.get("slide", {})
        count, reach = self._store(objects)
        self.dtype = np.dtype(np.uint16 if count < 2**16 else np.uint32)
        self.pixel_size_xy_um = _pixel_size(slide)
        size = slide.get("width"), slide.get("height")
        if not all(isinstance(side, int) and side > 0 for side in size):
            size = max(1, int(np.ceil(reach[2]))), max(1, int(np.ceil(reach[3])))
            logger.info("The slide's size is unknown, so the image ends with the objects, at %d × %d px.", *size)
        if max(size) > MAX_SIDE_PX:
            raise InputError(
                f"A label image of {size[0]} × {size[1]} px is past the limit of {MAX_SIDE_PX:,} px a side."
            )
        if min(reach[:2]) <= -1 or reach[2] >= size[0] + 1 or reach[3] >= size[1] + 1:
            logger.warning("Some objects reach outside the image of %d × %d px, and are cut off.", *size)
        self.level_sizes = [size]
        while max(self.level_sizes[-1]) > _LARGEST_TOP_LEVEL_PX:
            self.level_sizes.append(tuple(-(-side // LEVEL_FACTOR) for side in self.level_sizes[-1]))

    def tiles(self, level: int) -> Iterator[tuple[int, int, Tile]]:
        """Yield the row, column and pixels of each tile, row by row. Take each level once, from the largest."""
        across, down = (-(-side // TILE_PX) for side in self.level_sizes[level])
        for row in range(down):
            tiles = (self._reduced(level, row, at) for at in range(across)) if level else self._painted(row, across)
            for column, tile in enumerate(tiles):
                if tile is not None and level + 1 < len(self.level_sizes):
                    # Picking pixels, as a mean of labels would be another object's label.
                    piece = row % LEVEL_FACTOR, column % LEVEL_FACTOR, tile[::LEVEL_FACTOR, ::LEVEL_FACTOR]
                    self._spool.add((level + 1, row // LEVEL_FACTOR, column // LEVEL_FACTOR), piece)
                yield row, column, tile

    def _store(self, objects: Objects) -> tuple[int, list[float]]:
        """Return the number of objects, and the box around the origin and those to be painted."""
        count = 0
        counts, boxes = [0, 0], np.zeros((2, 4))
        planes: list[set[tuple[int, ...]]] = [set(), set()]
        for table in objects.batches():
            outlines = importable(table.geometry).geometries
            is_detection = np.isin(table.types, [ObjectType.DETECTION, ObjectType.CELL, ObjectType.TILE])
            bounds = outlines.bounds()
            for kind in False, True:
                rows = np.flatnonzero(outlines.is_area & ~outlines.is_empty & (is_detection == kind))
                if len(rows):
                    counts[kind] += len(rows)
                    around = np.vstack([bounds[rows], boxes[int(kind)]])
                    boxes[int(kind)] = *around[:, :2].min(axis=0), *around[:, 2:].max(axis=0)
                    planes[kind].update(map(tuple, table.planes[rows, 1:].tolist()))
                    for tile_row, chosen in _by_tile(bounds[rows, 1], bounds[rows, 3]).items():
                        self._spool.add((kind, tile_row), (outlines[rows[chosen]], rows[chosen] + count + 1))
            count += len(table)
        self._kind = kind = counts[True] > 0
        if count and not counts[kind]:
            raise InputError("None of the objects has an area to paint. Write points and lines as GeoJSON or CSV.")
        if len(planes[kind]) > 1:
            raise InputError("The objects lie on several z or t planes, and a label image has one. Write GeoJSON.")
        if count > counts[kind]:
            what = "annotations, points or lines" if kind else "points or lines"
            logger.info("Left out %d object(s) that are %s.", count - counts[kind], what)
        return count, boxes[int(kind)].tolist()

    def _painted(self, row: int, across: int) -> Iterator[Tile]:
        stored = list(self._spool.take((self._kind, row)))
        outlines = Geometries.concat([each for each, _ in stored])
        labels = np.concatenate([[], *(each for _, each in stored)]).astype(self.dtype)
        bounds = outlines.bounds()
        by_column = _by_tile(bounds[:, 0], bounds[:, 2])
        width, height = self.level_sizes[0]
        for column in range(across):
            if (chosen := by_column.get(column)) is None:
                yield None
                continue
            x, y = column * TILE_PX, row * TILE_PX
            tile = np.insert(labels[chosen], 0, 0).take(
                paint_labels(outlines[chosen].moved(1, (-x, -y)), TILE_PX, TILE_PX)
            )
            tile[height - y :] = tile[:, width - x :] = 0
            yield tile

    def _reduced(self, level: int, row: int, column: int) -> Tile:
        tile, side = None, TILE_PX // LEVEL_FACTOR
        for down, across, piece in self._spool.take((level, row, column)):
            tile = np.zeros((TILE_PX, TILE_PX), self.dtype) if tile is None else tile
            tile[down * side : (down + 1) * side, across * side : (across + 1) * side] = piece
        return tile


def _by_tile(low: NDArray[np.float64], high: NDArray[np.float64]) -> dict[int, NDArray[np.int64]]:
    """Return, for each tile along one axis, the intervals that reach it, in their order."""
    first, last = (np.clip(each, 0, MAX_SIDE_PX).astype(np.int64) // TILE_PX for each in (low, high))
    tiles = ranges(first, last - first + 1)
    order = np.argsort(tiles, kind="stable")
    distinct, starts = np.unique(tiles[order], return_index=True)
    intervals = np.repeat(np.arange(len(low)), last - first + 1)[order]
    return dict(zip(distinct.tolist(), np.split(intervals, starts)[1:], strict=True))


def _pixel_size(slide: dict[str, Any]) -> tuple[float, float] | None:
    match slide.get("pixel_size_xy_um") or [slide.get("pixel_size_um")] * 2:
        case [float() | int() as x_um, float() | int() as y_um] if x_um > 0 and y_um > 0:
            return x_um, y_um
    return None
