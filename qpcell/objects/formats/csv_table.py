"""Writing one CSV row per object. Outlines are left out; `points` reads the rows back."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from qpcell.objects.collection import Objects
from qpcell.objects.formats.bulk_text import Column, joined_rows, number_texts
from qpcell.objects.frames import NUMBER_COLUMNS, TEXT_COLUMNS, Texts, columns_of
from qpcell.objects.table import ABSENT, ObjectTable, decoded

_FORMULA = re.compile(r"'*(?:\s*[-=+@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",;\r\n]|^\s|\s$')


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or that `unguarded` would change."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write(objects: Objects, path: Path) -> None:
    rows = Rows(objects.slide_name)
    with path.open("w+b") as file:
        for table in objects.batches():
            rows.add(file, table)
        rows.end(file)


class Rows(msgspec.Struct):
    """A CSV file on its way. The fields are all that it takes to go on with one."""

    slide_name: str | None = None
    names: dict[str, None] = msgspec.field(default_factory=lambda: dict.fromkeys(TEXT_COLUMNS + NUMBER_COLUMNS))
    widths: dict[int, int] = {}
    """From which row on the rows have how many cells."""
    count: int = 0

    def add(self, file: IO[bytes], table: ObjectTable) -> None:
        if not len(table):
            return
        columns = columns_of(table, self.slide_name)
        self.names |= dict.fromkeys(columns)
        if not self.count:
            file.write(_header(self.names))
        if len(self.names) not in self.widths.values():
            self.widths[self.count] = len(self.names)
        texts = [piece for name in TEXT_COLUMNS for piece in (_cells(columns[name]), b",")]
        absent = np.full(len(table), ABSENT)
        numbers = [cast(np.ndarray, columns.get(name, absent)) for name in self.names if name not in TEXT_COLUMNS]
        file.write(joined_rows([*texts[:-1], number_texts(numbers, [b","] * len(numbers)), b"\n"], len(table)))
        self.count += len(table)

    def end(self, file: IO[bytes]) -> None:
        if not self.count:
            file.write(_header(self.names))
        self.widen(file)

    def widen(self, file: IO[bytes]) -> None:
        """Write the file again if measurements have appeared that earlier rows lack."""
        if len(self.widths) > 1:
            with tempfile.TemporaryFile(dir=Path(file.name).parent) as narrow:
                file.seek(0)
                shutil.copyfileobj(file, narrow)
                narrow.seek(0)
                file.seek(0)
                file.write(_header(self.names))
                _copy_padded(narrow, file, self.widths, len(self.names))
            self.widths = {0: len(self.names)}


def _header(names: dict[str, None]) -> bytes:
    return b",".join(map(_cell, names)) + b"\n"


def _cells(column: Texts | NDArray[Any]) -> Column:
    if isinstance(column, Texts):
        return decoded(list(map(_cell, column.labels)), column.codes, b"").tolist()
    return column.tolist()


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
