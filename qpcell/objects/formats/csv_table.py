"""Writing one CSV row per object. Outlines are left out; `points` reads the rows back."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

from numpy.typing import NDArray

from qpcell.objects.collection import Objects
from qpcell.objects.formats.bulk_text import Column, joined_rows, number_texts
from qpcell.objects.frames import NUMBER_COLUMNS, TEXT_COLUMNS, Texts, columns_of
from qpcell.objects.table import decoded

_FORMULA = re.compile(r"'*(?:\s*[-=+@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",;\r\n]|^\s|\s$')


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or that `unguarded` would change."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write(objects: Objects, path: Path) -> None:
    names = dict.fromkeys(TEXT_COLUMNS + NUMBER_COLUMNS)
    widths: dict[int, int] = {}  # from which row on the rows have how many cells
    count = 0
    with path.open("w+b") as file:
        for table in objects.batches():
            columns = columns_of(table, objects.slide_name)
            names |= dict.fromkeys(columns)
            if not count:
                file.write(_header(names))
            if len(names) not in widths.values():
                widths[count] = len(names)
            pieces = [piece for name in names for piece in (_cells(columns[name]) if name in columns else b"", b",")]
            file.write(joined_rows([*pieces[:-1], b"\n"], len(table)))
            count += len(table)
        if not count:
            file.write(_header(names))
        if len(widths) > 1:
            with tempfile.TemporaryFile(dir=path.parent) as narrow:
                file.seek(0)
                shutil.copyfileobj(file, narrow)
                narrow.seek(0)
                file.seek(0)
                file.write(_header(names))
                _copy_padded(narrow, file, widths, len(names))


def _header(names: dict[str, None]) -> bytes:
    return b",".join(map(_cell, names)) + b"\n"


def _cells(column: Texts | NDArray[Any]) -> Column:
    if isinstance(column, Texts):
        return decoded(list(map(_cell, column.labels)), column.codes, b"").tolist()
    return column.tolist() if column.dtype.kind == "S" else number_texts(column)


def _cell(text: str) -> bytes:
    text = guarded(text)
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode(errors="replace")


def _copy_padded(source: IO[bytes], target: IO[bytes], widths: dict[int, int], width: int) -> None:
    """Copy the rows below the header, with empty cells for the measurements that appeared only later."""
    row, quotes, ending = -1, 0, b""
    for line in source:
        quotes += line.count(b'"')
        if row in widths:
            ending = b"," * (width - widths[row]) + b"\n"
        if row >= 0:
            target.write(line if quotes % 2 else line[:-1] + ending)
        row += quotes % 2 == 0
