"""PNG and JPEG, as stored: QuPath applies neither EXIF rotation nor colour profiles."""

import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg

from qpcell.errors import InputError
from qpcell.extras import needs_extra
from qpcell.slides.codecs import decode_jpeg
from qpcell.slides.colours import cmyk_to_rgb, without_alpha
from qpcell.slides.files import BAND_TILE, Spool
from qpcell.slides.reader import MAX_TILE_BYTES, Header, Reader, Selection
from qpcell.slides.readers.array import ArrayReader

# Deflate packs at most 1032 bytes into one, a byte holds at most 8 pixels, and JPEG packs less.
_MOST_PIXELS_PER_BYTE = 1032 * 8


def open_reader(path: Path, selection: Selection) -> Reader:
    with path.open("rb") as file:
        head = file.read(1 << 24)
    is_png = head.startswith(b"\x89PNG")
    if is_png:
        width, height, bits, colour_type = struct.unpack_from(">IIBB", head, 16)
        samples = 1 if colour_type == 0 else 4
    else:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(head, strict=False)
        bits, samples = 8, 1 if colours == "Gray" else 3
    if width * height > path.stat().st_size * _MOST_PIXELS_PER_BYTE:
        raise InputError(f"it is too short for the {width} × {height} pixels that it claims. Copy or export it again")
    format = "PNG" if is_png else "JPEG"
    if width * height * samples * -(-bits // 8) > MAX_TILE_BYTES:
        return _HugePicture(path, selection, format)
    pixels = np.atleast_3d((imagecodecs.png_decode if is_png else decode_jpeg)(path.read_bytes()))
    return ArrayReader(without_alpha(pixels) if pixels.shape[2] in (2, 4) else pixels, selection, format)


class _HugePicture(Reader):
    """A picture too large for memory, which libvips decodes from the top, a band at a time."""

    def __init__(self, path: Path, selection: Selection, format: str) -> None:
        with needs_extra("huge", f"A {format} of more than {MAX_TILE_BYTES >> 20} MB unpacked"):
            import pyvips

        selection.check_single_image()
        with ExitStack() as opened:
            # Given the path, libvips would map the whole file into memory.
            file, source = opened.enter_context(path.open("rb")), pyvips.SourceCustom()
            self._source = source  # libvips calls it without keeping it alive
            source.on_read(file.read)
            source.on_seek(file.seek)
            load = pyvips.Image.pngload_source if format == "PNG" else pyvips.Image.jpegload_source
            self._image = image = load(source, access="sequential", fail_on="error" if format == "PNG" else "warning")
            if image.get_typeof("interlaced"):
                raise InputError("it is interlaced, and too large to unpack at once. Save it as a tiled TIFF")
            channels = 3 if image.bands > 2 else 1
            self.header = Header(
                format=format,
                level_sizes=[(image.width, image.height)],
                tile_sizes=[BAND_TILE],
                dtype=np.dtype(np.uint16 if image.format == "ushort" else np.uint8),
                channels=channels,
                samples=channels,
                is_rgb=channels == 3,
            )
            self._spool = opened.enter_context(closing(Spool(self.header.dtype, channels)))
            # libvips keeps large buffers for every thread that calls it, so only one does.
            decoder = opened.enter_context(ThreadPoolExecutor(1))
            region = decoder.submit(pyvips.Region.new, image).result()
            tops = range(0, image.height, BAND_TILE[1])
            self._bands = (decoder.submit(self._decode_band, region, top).result() for top in tops)
            self._opened = opened.pop_all()

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray:
        return self._spool.streamed_tile(column, row, self._bands)

    def close(self) -> None:
        self._opened.close()

    def _decode_band(self, region: Any, top: int) -> np.ndarray:
        image, bottom = self._image, min(top + BAND_TILE[1], self._image.height)
        # Its buffers are also many times the size of a request.
        data = b"".join(region.fetch(0, row, image.width, min(16, bottom - row)) for row in range(top, bottom, 16))
        band = np.frombuffer(data, self.header.dtype).reshape(-1, image.width, image.bands)
        if image.interpretation == "cmyk":
            return cmyk_to_rgb(band)
        return without_alpha(band) if image.bands in (2, 4) else band
