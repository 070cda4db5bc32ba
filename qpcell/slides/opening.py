"""Opening a slide: the list of readers, and the choice among them by what a file holds, whatever it is called."""

import importlib
from pathlib import Path

import numpy as np

from qpcell.errors import InputError, MissingExtraError, UsageError
from qpcell.slides.calibration import PixelSize, given_pixel_size
from qpcell.slides.locations import Location, explain, file_name, find_slides, slide_name
from qpcell.slides.reader import Reader, Selection
from qpcell.slides.readers.array import ArrayReader
from qpcell.slides.slide import Slide

__all__ = ["find_slides", "open_slide", "slide_name"]

SlideSource = Location | np.ndarray | Slide


def open_slide(
    source: SlideSource,
    *,
    pixel_size_um: float | PixelSize | None = None,
    series: int | str | None = None,
    z: int | None = None,
    t: int | None = None,
) -> Slide:
    """Open a file, a folder that is one slide, the URL of an OME-Zarr, or an array.

    `pixel_size_um` (one number, or width and height) overrides the file's. `series` is an index or a name; `z` and
    `t` count from 0. A `Slide` is borrowed: closing the result leaves it open.
    """
    given = None if pixel_size_um is None else given_pixel_size(pixel_size_um)
    if isinstance(source, Slide):
        if series not in (None, source.series) or z not in (None, source.z) or t not in (None, source.t):
            raise UsageError(f"{source.name} is already open. Choose its series, z and t when opening it.")
        return source.borrow(given)
    selection = Selection(series, z, t)
    if isinstance(source, np.ndarray):
        slide = Slide(ArrayReader(source, selection), "array")
    else:
        try:
            path = Path(source)
            with path.open("rb") as file:
                head = file.read(132)
            module = "tiff" if head[:2] in (b"II", b"MM") else "picture"
            reader: Reader = importlib.import_module(f"qpcell.slides.readers.{module}").open_reader(path, selection)
            slide = Slide(reader, slide_name(source), path)
        except MissingExtraError:
            raise
        except Exception as error:
            raise InputError(f"Cannot open {file_name(source)}: {explain(error)}.") from None
    slide.pixel_size_xy_um = given or slide.pixel_size_xy_um
    return slide
