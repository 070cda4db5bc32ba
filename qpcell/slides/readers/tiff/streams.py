"""Unpacking a strip piece by piece, for images saved as one huge strip. The codecs want all of it at once."""

import zlib
from collections.abc import Callable, Iterator

import imagecodecs
import numpy as np
from tifffile import COMPRESSION

from qpcell.slides.files import SharedFile

_BLOCK_BYTES = 1 << 20

# After a Clear code, LZW codes have these widths until the next Clear, which comes before the table overflows.
_LZW_WIDTHS = np.repeat([9, 10, 11, 12], [254, 512, 1024, 3330])
_LZW_STARTS = np.cumsum(_LZW_WIDTHS) - _LZW_WIDTHS
_LZW_RUN_BYTES = int(_LZW_WIDTHS.sum()) // 8 + 8
_LZW_CLEAR, _LZW_END = 256, 257


def blocks(file: SharedFile, offset: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, _BLOCK_BYTES):
        yield file.read(offset + start, min(_BLOCK_BYTES, size - start))


def _inflate(packed: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for block in packed:
        while block and not inflater.eof:
            yield inflater.decompress(block, 4 * _BLOCK_BYTES)
            block = inflater.unconsumed_tail
    yield inflater.flush()


def _unpack_bits(packed: Iterator[bytes]) -> Iterator[bytes]:
    data = b""
    for block in packed:
        data, end = data + block, 0
        while end < len(data):
            count = data[end]
            after = end + (count + 2 if count < 128 else 2 if count > 128 else 1)
            if after > len(data):
                break
            end = after
        yield bytes(imagecodecs.packbits_decode(data[:end]))
        data = data[end:]


def _unpack_lzw(packed: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the stream at its Clear codes: from each, it decodes without what came before."""
    data, bit = b"", 0  # of a Clear code's last nine bits
    while True:
        while len(data) < bit // 8 + _LZW_RUN_BYTES and (block := next(packed, None)):
            data, bit = data[bit // 8 :] + block, bit % 8
        run = np.frombuffer(data[bit // 8 : bit // 8 + _LZW_RUN_BYTES].ljust(_LZW_RUN_BYTES, b"\0"), np.uint8)
        aligned = ((run[:-1].astype(np.int32) << 8 | run[1:]) >> (8 - bit % 8)) & 0xFF
        starts = _LZW_STARTS + 9
        words = aligned[starts >> 3] << 16 | aligned[(starts >> 3) + 1] << 8 | aligned[(starts >> 3) + 2]
        codes = words >> (24 - _LZW_WIDTHS - (starts & 7)) & (1 << _LZW_WIDTHS) - 1
        stops = np.flatnonzero((codes == _LZW_CLEAR) | (codes == _LZW_END))
        is_last = not len(stops) or codes[stops[0]] == _LZW_END
        length = (len(data) * 8 - bit) if not len(stops) else int(starts[stops[0]] + _LZW_WIDTHS[stops[0]])
        piece = bytearray(aligned[: -(-length // 8)].astype(np.uint8))
        if len(stops):  # make its last code an End
            piece[(length - 1) // 8] |= 0x80 >> (length - 1) % 8
        yield bytes(imagecodecs.lzw_decode(piece))
        if is_last:
            return
        bit += length - 9


STREAMS: dict[int, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    COMPRESSION.ADOBE_DEFLATE: _inflate,
    COMPRESSION.DEFLATE: _inflate,
    COMPRESSION.LZW: _unpack_lzw,
    COMPRESSION.PACKBITS: _unpack_bits,
}
