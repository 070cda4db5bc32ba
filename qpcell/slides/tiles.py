"""Windows assembled from tiles, and a cache for the tiles that neighbouring windows share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future

import numpy as np


class TileCache:
    """Keeps the most recently used tiles. Of the threads that want one tile at once, only the first makes it."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._bytes = 0
        self._tiles: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._pending: dict[Hashable, Future[np.ndarray]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return TileCache, (self._limit_bytes,)

    def get(self, key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
                return self._tiles[key]
            elsewhere = self._pending.get(key)
            if elsewhere is None:
                promise = self._pending[key] = Future()
        if elsewhere is not None:
            return elsewhere.result()
        try:
            tile = make()
        except BaseException as error:
            with self._lock:
                del self._pending[key]
            promise.set_exception(error)
            raise
        with self._lock:
            del self._pending[key]
            self._tiles[key] = tile
            self._bytes += tile.nbytes
            while self._bytes > self._limit_bytes and len(self._tiles) > 1:
                self._bytes -= self._tiles.popitem(last=False)[1].nbytes
        promise.set_result(tile)
        return tile

    def clear(self) -> None:
        with self._lock:
            self._tiles.clear()
            self._bytes = 0


def spans(start: int, length: int, step: int) -> Iterator[tuple[int, slice, slice]]:
    """Cut an interval at multiples of `step`: each tile's index, its part in the interval, and where that part goes."""
    for index in range(start // step, (start + length - 1) // step + 1):
        low, high = max(start, index * step), min(start + length, (index + 1) * step)
        yield index, slice(low - index * step, high - index * step), slice(low - start, high - start)


def paste_tiles(
    window: np.ndarray, x: int, y: int, tile_size: tuple[int, int], get_tile: Callable[[int, int], np.ndarray]
) -> None:
    """Fill a window whose corner is at (x, y) from `get_tile(column, row)`."""
    columns = list(spans(x, window.shape[1], tile_size[0]))
    for row, tile_rows, window_rows in spans(y, window.shape[0], tile_size[1]):
        for column, tile_columns, window_columns in columns:
            window[window_rows, window_columns] = get_tile(column, row)[tile_rows, tile_columns]
