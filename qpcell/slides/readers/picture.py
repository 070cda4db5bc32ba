"""PNG and JPEG."""

from pathlib import Path

import imagecodecs

from qpcell.slides.reader import Reader, Selection
from qpcell.slides.readers.array import ArrayReader


def open_reader(path: Path, selection: Selection) -> Reader:
    data = path.read_bytes()
    return ArrayReader((imagecodecs.png_decode if data[1:4] == b"PNG" else imagecodecs.jpeg8_decode)(data), selection)
