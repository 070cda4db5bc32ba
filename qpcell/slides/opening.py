"""Opening a slide: the choice of a reader by what a file holds, whatever it is called."""

import importlib
import logging
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from qpcell.errors import InputError, MissingExtraError, OutputError, UsageError
from qpcell.slides.calibration import PixelSize, given_pixel_size
from qpcell.slides.folders import ZARR_MARKERS, dicom_files, is_zarr, mirax_file
from qpcell.slides.formats import FORMATS, HEAD_BYTES
from qpcell.slides.locations import Location, explain, file_name, is_url, slide_name
from qpcell.slides.reader import NOT_TISSUE, Reader, Selection
from qpcell.slides.readers.array import ArrayReader
from qpcell.slides.slide import Slide
from qpcell.stalls import reading

SlideSource = Location | np.ndarray | Slide

logger = logging.getLogger(__name__)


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
        same_series = (
            series is None or Selection(series).choose_series(source.describe()["series_names"]) == source.series
        )
        if not same_series or z not in (None, source.z) or t not in (None, source.t):
            raise UsageError(f"{source.name} is already open. Choose its series, z and t when opening it.")
        return source.borrow(given)
    if not isinstance(source, str | os.PathLike | np.ndarray):
        raise InputError(f"Cannot open a {type(source).__name__} as a slide. Give a path, a URL or a NumPy array.")
    selection = Selection(series, z, t)
    try:
        with reading(), ExitStack() as on_failure:
            reader, name, path = _open_reader(source, selection)
            on_failure.callback(reader.close)
            slide = Slide(reader, name, path, path.absolute() if path else source)  # type: ignore[arg-type]
            on_failure.pop_all()
    except (MissingExtraError, OutputError):
        raise
    except Exception as error:  # every library has errors of its own for a damaged file
        what = "the array" if isinstance(source, np.ndarray) else file_name(source)
        known = isinstance(error, InputError | OSError)
        advice = "" if known else " The file may be damaged: copy or export it again."
        # The cause may quote a URL, and a traceback would show its secrets.
        cause = None if isinstance(source, str) and is_url(source) else error
        raise InputError(f"Cannot open {what}: {explain(error)}.{advice}") from cause
    slide.pixel_size_xy_um = given or slide.pixel_size_xy_um
    _state_choices(slide.name, reader, selection)
    return slide


def paths_of(slide: SlideSource | None) -> list[Path]:
    """Return the file or folder that a slide is, if it is one, for the list of what no output may replace."""
    path = slide.path if isinstance(slide, Slide) else slide
    return [Path(path)] if isinstance(path, str | os.PathLike) and not is_url(path) else []


def info(
    slide: SlideSource, *, series: int | str | None = None, z: int | None = None, t: int | None = None
) -> dict[str, Any]:
    """Return a slide's size, levels, channels and pixel size, as `qpcell info --json` prints them."""
    with open_slide(slide, series=series, z=z, t=t) as opened:
        return opened.describe()


def _open_reader(source: Location | np.ndarray, selection: Selection) -> tuple[Reader, str, Path | None]:
    if isinstance(source, np.ndarray):
        return ArrayReader(source, selection), "array", None
    if is_url(source):
        from qpcell.slides.readers.zarr import open_reader

        return open_reader(str(source), selection), slide_name(source), None
    path = Path(source)
    if path.name in ZARR_MARKERS:
        path = path.parent
    if path.is_dir():
        path = mirax_file(path) or path
    reader = importlib.import_module(f"qpcell.slides.readers.{_format_of(path)}").open_reader(path, selection)
    return reader, slide_name(path), path


def _format_of(path: Path) -> str:
    if path.is_dir():
        if is_zarr(path):
            return "zarr"
        if dicom_files(path):
            return "dicom"
        raise InputError("the folder is neither an OME-Zarr nor a DICOM series. Name one slide")
    if path.is_fifo():
        raise InputError("it is a pipe. Save the image as a file")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise InputError("the file is empty")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError('it is a workbook. To use it as a sheet of slides, save it as "CSV UTF-8"')
    for name, (signature, suffixes) in FORMATS.items():
        if re.match(signature, head) if signature else path.suffix.lower() in suffixes.split():
            return name
    raise InputError("it is not an image in a format that qpcell reads. Export it as OME-TIFF")


def _state_choices(name: str, reader: Reader, selection: Selection) -> None:
    """Nobody should take one plane or scene for the whole file without being told."""
    header = reader.header
    scans = sum(not NOT_TISSUE.search(series) for series in header.series_names)
    for option, asked, used, count, things in (
        ("--series", selection.series, header.series, scans, "images"),
        ("--z", selection.z, header.z, header.z_count, "z planes"),
        ("--t", selection.t, header.t, header.t_count, "time points"),
    ):
        if asked is None and count > 1:
            logger.info("%s holds %d %s; using number %d. Choose another with %s.", name, count, things, used, option)
