"""The pixels of one TIFF page as tiles, whether it is stored in tiles, in strips or in one piece."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF

from qpcell.errors import InputError
from qpcell.slides.codecs import decode_jpeg, decode_jpeg2000
from qpcell.slides.colours import ycbcr_to_rgb
from qpcell.slides.files import BAND_TILE, SharedFile, Spool
from qpcell.slides.reader import MAX_TILE_BYTES
from qpcell.slides.readers.tiff.streams import STREAMS, blocks

_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG)
_JPEG2000 = (33003, 33004, 33005, 34712)
_LARGEST_WHOLE_STRIP_BYTES = 32 << 20
_BEST_COMPRESSION = 4096  # beyond both deflate and LZW


class PagePixels:
    """`planes` is the number of samples if they are stored apart, and otherwise 1."""

    def __init__(self, page: Any, file: SharedFile, shift_bytes: int) -> None:
        key = self._key = page.keyframe
        if key.dtype is None or key.compression not in TIFF.DECOMPRESSORS:
            raise InputError(f"its pixel type or compression ({key.compression}) is unknown. Export it as OME-TIFF")
        self._file, self._tables, self._decode_other = file, page.jpegtables or key.jpegtables, key.decode
        self._offsets, self._counts = np.add(page.dataoffsets, shift_bytes), np.array(page.databytecounts)
        self.planes, _, self._height, self._width, self._samples = key.shaped
        self.dtype = key.dtype
        self._piece = (key.tilewidth, key.tilelength) if key.is_tiled else (self._width, key.rowsperstrip)
        self._across, self._down = -(-self._width // self._piece[0]), -(-self._height // self._piece[1])
        self._require(len(self._offsets) >= self._across * self._down * self.planes)

        self._stored_dtype = self.dtype.newbyteorder(key.parent.byteorder)
        self._row_bytes = self._width * self._samples * self.dtype.itemsize
        plain = (
            key.bitspersample == 8 * self.dtype.itemsize and key.fillorder == 1 and key.photometric != PHOTOMETRIC.YCBCR
        )
        strip_bytes, image_bytes = self._row_bytes * self._piece[1], self._row_bytes * self._height * self.planes
        # Thin strips, and the thin tiles of NDPI, are decoded several at a time.
        self._stacked = max(1, BAND_TILE[1] // self._piece[1])
        self._spools: list[Spool] = []
        self.tile_size = BAND_TILE
        if key.is_tiled:
            self._stacked = self._stacked if self._piece[1] < 32 else 1
            self.read, self.tile_size = self._read_tiles, (self._piece[0], self._piece[1] * self._stacked)
        elif plain and key.compression == COMPRESSION.NONE and key.predictor == 1:
            self._require(self._counts.sum() >= image_bytes)
            self.read = self._read_raw
        elif self._row_bytes * BAND_TILE[1] > MAX_TILE_BYTES:
            raise InputError("its rows are too long to read without tiles. Save it as a tiled TIFF")
        elif plain and key.compression in STREAMS and strip_bytes > _LARGEST_WHOLE_STRIP_BYTES:
            self._require(self._counts.sum() * _BEST_COMPRESSION >= image_bytes)
            self._streams = [self._bands(plane) for plane in range(self.planes)]
            self.read = self._read_streamed
        elif strip_bytes <= MAX_TILE_BYTES:
            self.read, self.tile_size = self._read_strips, (BAND_TILE[0], self._piece[1] * self._stacked)
        else:
            raise InputError(
                f"it is stored in {COMPRESSION(key.compression).name} strips of over {MAX_TILE_BYTES >> 20} MB. "
                "Save it as a tiled TIFF"
            )
        if self.read in (self._read_streamed, self._read_strips):
            self._spools = [Spool(self.dtype, self._samples) for _ in range(self.planes)]
        self.grid = -(-self._width // self.tile_size[0]), -(-self._height // self.tile_size[1])

    def read_all_samples(self, column: int, row: int) -> np.ndarray | None:
        parts = [part for plane in range(self.planes) if (part := self.read(column, row, plane)) is not None]
        if len(parts) < self.planes:
            return None
        return parts[0] if self.planes == 1 else np.concatenate(parts, axis=2)

    def blank(self) -> np.ndarray:
        return np.zeros((1, 1, self._samples * self.planes), self.dtype)

    def close(self) -> None:
        for spool in self._spools:
            spool.close()

    def _require(self, enough: bool | np.bool) -> None:
        if not enough:
            raise InputError(f"it holds too little for its {self._width} × {self._height} pixels. Export it again")

    def _read_tiles(self, column: int, row: int, plane: int) -> np.ndarray | None:
        rows = range(row * self._stacked, min((row + 1) * self._stacked, self._down))
        pieces = [self._decode((plane * self._down + each) * self._across + column) for each in rows]
        stored = [piece for piece in pieces if piece is not None]
        if len(stored) < len(pieces):
            if stored:
                raise ValueError("some of its rows are missing")
            return None
        return stored[0] if len(stored) == 1 else np.concatenate(stored)

    def _read_strips(self, column: int, row: int, plane: int) -> np.ndarray | None:
        first = plane * self._down + row * self._stacked
        if not self._counts[first : first + self._stacked].any():
            return None
        return self._spools[plane].tile(row, column, partial(self._read_tiles, 0, row, plane))  # type: ignore[arg-type]

    def _read_streamed(self, column: int, row: int, plane: int) -> np.ndarray | None:
        return self._spools[plane].streamed_tile(column, row, self._streams[plane])

    def _read_raw(self, column: int, row: int, plane: int) -> np.ndarray | None:
        rows = np.arange(row * BAND_TILE[1], min((row + 1) * BAND_TILE[1], self._height))
        strips = plane * self._down + rows // self._piece[1]
        if not self._offsets[strips].all():
            raise ValueError("some of its rows are missing")
        pixel_bytes, left = self._samples * self.dtype.itemsize, column * BAND_TILE[0]
        starts = self._offsets[strips] + rows % self._piece[1] * self._row_bytes + left * pixel_bytes
        length = min(BAND_TILE[0], self._width - left) * pixel_bytes
        if (np.diff(starts) == length).all():
            data = self._file.read(int(starts[0]), length * len(rows))
        else:
            data = b"".join([self._file.read(start, length) for start in starts.tolist()])
        return (
            np.frombuffer(data, self._stored_dtype).reshape(len(rows), -1, self._samples).astype(self.dtype, copy=False)
        )

    def _decode(self, index: int) -> np.ndarray | None:
        key, offset, count = self._key, int(self._offsets[index]), int(self._counts[index])
        if not offset or not count:
            return None
        data = self._file.read(offset, count)
        if key.compression in _JPEG and self._samples in (1, 3):
            if key.jpegheader:  # NDPI: one interval of a JPEG that is as large as the level
                data = key.jpegheader + data + b"\xff\xd9"
            pixels = decode_jpeg(data, tables=self._tables, tagged_rgb=key.photometric == PHOTOMETRIC.RGB)
        elif key.compression in _JPEG2000:
            pixels = decode_jpeg2000(
                data, tagged_ycbcr=key.compression == 33003 or key.photometric == PHOTOMETRIC.YCBCR
            )
        else:
            pixels = self._decode_other(data, index, jpegtables=self._tables, jpegheader=key.jpegheader)[0][0]
            if key.photometric == PHOTOMETRIC.YCBCR and key.compression not in TIFF.IMAGE_COMPRESSIONS:
                pixels = ycbcr_to_rgb(pixels)
        if pixels.shape[2] != self._samples:
            raise ValueError(f"it holds {pixels.shape[2]} samples in place of {self._samples}")
        return pixels[: self._piece[1], : self._piece[0]]

    def _bands(self, plane: int) -> Iterator[np.ndarray]:
        """Unpack strips that are too large to hold, a band at a time."""
        rows, band_bytes, top = bytearray(), self._row_bytes * BAND_TILE[1], 0
        for strip in range(self._down):
            index = plane * self._down + strip
            left = min(self._piece[1], self._height - strip * self._piece[1]) * self._row_bytes
            packed = blocks(self._file, int(self._offsets[index]), int(self._counts[index]))
            for part in STREAMS[self._key.compression](packed):
                rows += memoryview(part)[:left]
                left -= min(left, len(part))
                while top < self._height and len(rows) >= (
                    size := min(band_bytes, (self._height - top) * self._row_bytes)
                ):
                    band, top = self._unpredict(rows[:size]), top + BAND_TILE[1]
                    del rows[:size]
                    yield band
            if left:
                return

    def _unpredict(self, data: bytearray) -> np.ndarray:
        # The floating-point predictor works on bytes, in an order of its own.
        stored = self.dtype if self._key.predictor == 3 else self._stored_dtype
        band = np.frombuffer(data, stored).reshape(-1, self._width, self._samples).astype(self.dtype, copy=False)
        return band if self._key.predictor == 1 else TIFF.UNPREDICTORS[self._key.predictor](band, axis=-2)
