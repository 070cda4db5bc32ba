"""A CSV sheet with a row for each slide, and a column for any option that differs between them."""

import logging
import math
import os
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from qpcell.batches.commands import kinds_in
from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.spreadsheet import Rows, Sheet, column_key
from qpcell.slides.locations import Location, is_url

_SLIDE_COLUMNS = ("slide", "path", "file", "filename", "image", "slidepath")
_OTHER_NAMES = {
    "pixel_size_um": ("mpp",),
    "regions": ("region", "regionfile", "regionsfile", "annotations"),
    "thresholds": ("threshold",),
}
_WHOLE_BATCH = {"formats", "overlay", "overwrite", "progress", "scheduler", "device", "workers"}
_TRUTH = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}

logger = logging.getLogger(__name__)


def read_sheet(path: Path, types: dict[str, Any]) -> list[tuple[Location, dict[str, Any]]]:
    """Return each row's slide and options. An empty cell gives no option; paths start from the sheet's folder."""
    sheet = Sheet(path, lambda keys: bool(set(keys) & set(_SLIDE_COLUMNS)), 'a column named "slide"')
    rows, slide_column = sheet.rows(), sheet.find(*_SLIDE_COLUMNS)
    if slide_column is None or not len(rows):
        raise InputError(f"{path} lists no slides. Add a row for each below the header.")
    columns = {}
    for option in sorted(types.keys() - _WHOLE_BATCH):
        names = option, re.sub(r"_(um2?|px)$", "", option), *_OTHER_NAMES.get(option, ())
        if (column := sheet.find(*names)) is not None:
            columns[option] = column
    used = {slide_column, *columns.values()}
    if unused := [f'"{name}"' for column, name in enumerate(sheet.names) if column not in used and column_key(name)]:
        logger.warning("%s has columns that name no option, and are not used: %s.", path.name, ", ".join(unused))

    values = {option: _values(rows, column, types[option]) for option, column in columns.items()}
    entries: list[tuple[Location, dict[str, Any]]] = []
    for row, text in enumerate(rows.texts(slide_column)):
        if not text or not text.isprintable():
            raise rows.error(row, slide_column, "names no slide. Correct it or remove the row")
        options = {option: cells[row] for option, cells in values.items() if cells[row] is not None}
        entries.append((text if is_url(text) else _beside(path, text), options))
    return entries


def _values(rows: Rows, column: int, hint: Any) -> list[Any]:
    kinds = kinds_in(hint)
    literals = (each for each in (hint, *get_args(hint)) if get_origin(each) is Literal)
    choices = {str(choice).casefold(): choice for each in literals for choice in get_args(each)}
    texts = rows.texts(column)
    if str not in kinds and kinds & {float, int}:
        numbers = rows.numbers(column, blank=math.nan).tolist()
        for row, number in enumerate(numbers):
            if float not in kinds and not math.isnan(number) and not number.is_integer():
                raise rows.error(row, column, "is not a whole number. Correct it")
        return [None if math.isnan(number) else number if float in kinds else int(number) for number in numbers]
    values: list[Any] = []
    for row, text in enumerate(texts):
        if text and not text.isprintable():
            raise rows.error(row, column, "holds a line break or a control character. Correct it")
        if bool in kinds and text.casefold() in _TRUTH:
            values.append(_TRUTH[text.casefold()])
        elif text.casefold() in choices:
            values.append(choices[text.casefold()])
        elif text and kinds <= {bool, type(None), type(bool | None)}:
            raise rows.error(row, column, "is neither yes nor no. Correct it")
        elif text and os.PathLike in kinds:
            file = _beside(rows.sheet.path, text)
            values.append(file if Objects in kinds or os.path.lexists(file) else text)
        else:
            values.append(text or None)
    return values


def _beside(sheet: Path, text: str) -> Path:
    """A sheet made on Windows has backslashes, and "Copy as path" there adds quotes."""
    return sheet.parent / text.strip('"').replace("\\", "/")
