"""CSV and TSV files as spreadsheets save them: any separator, title rows, blank rows and decimal commas."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.formats.csv_table import unguarded

MAX_TITLE_ROWS = 100
_SEPARATORS = ",;\t|"
_ROWS_AT_ONCE = 5000
_CELLS_AT_ONCE = 500_000
_SAMPLE_ROWS = 2000
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}

# A number with each decimal mark. The other mark, a space or an apostrophe may group its thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_NOT_FINITE = re.compile("[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)


def column_key(name: str) -> str:
    """Reduce a column's name to lower-case letters and digits, so that "Centroid X (µm)" gives "centroidxum"."""
    return re.sub(r"[\W_]+", "", name.casefold().replace("\u03bc", "u").replace("²", "2"))


class Sheet:
    """A table whose header is the first row that `is_header` accepts, given the `column_key` of each cell.

    `needs` completes the sentence "It needs ..." for a file with no such row.
    """

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], needs: str) -> None:
        self.path = path
        found = []
        with self._opened() as file:
            lines = list(islice(file, MAX_TITLE_ROWS + 1))
            for separator in _SEPARATORS:
                for place in range(len(lines)):
                    cells = next(csv.reader(lines[place:], delimiter=separator, skipinitialspace=True), [])
                    if is_header([column_key(cell) for cell in cells]):
                        found.append((len(cells), -place, separator, cells))
                        break
        if not found:
            raise InputError(f"{path} has no header row that qpcell knows. It needs {needs}.")
        _, place, self._separator, cells = max(found, key=lambda each: each[:2])
        self._header_line = 1 - place
        self.names = [unguarded(" ".join(cell.split())) for cell in cells]
        self.keys = [column_key(cell) for cell in cells]

    def find(self, *names: str) -> int | None:
        """Return the column with the first of these names that the sheet has."""
        for key in map(column_key, names):
            if self.keys.count(key) > 1:
                name = self.names[self.keys.index(key)]
                raise InputError(f'{self.path} has more than one column named "{name}". Rename or remove the others.')
            if key in self.keys:
                return self.keys.index(key)
        return None

    def blocks(self) -> Iterator[Rows]:
        """Yield the rows below the header, some thousands at a time, without the blank ones."""
        rows = self._rows()
        while block := list(islice(rows, min(_ROWS_AT_ONCE, 1 + _CELLS_AT_ONCE // len(self.names)))):
            *columns, lines = zip(*block, strict=True)
            yield Rows(self, columns, lines)

    def rows(self, count: int | None = None) -> Rows:
        """Return every row at once, or the first `count`."""
        *columns, lines = list(zip(*islice(self._rows(), count), strict=True)) or [()] * (len(self.names) + 1)
        return Rows(self, columns, lines)

    def distinct(self, column: int) -> set[str]:
        """Return the texts of a whole column, other than the empty one."""
        return {unguarded(cell.strip()) for cell in {row[column] for row in self._rows()}} - {""}

    @cached_property
    def decimal_mark(self) -> str | None:
        """What the first rows show, or else what the separator suggests; `None` if neither settles it."""
        cells = {cell.strip() for row in islice(self._rows(), _SAMPLE_ROWS) for cell in row[:-1]}
        fits = {mark: set(filter(pattern.fullmatch, cells)) for mark, pattern in _NUMBER.items()}
        points, commas = len(fits["."] - fits[","]), len(fits[","] - fits["."])
        if points != commas:
            return "." if points > commas else ","
        usual, other = (",", ".") if self._separator == ";" else (".", ",")
        return None if any(other in cell for cell in fits[usual]) else usual

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row's cells, and lastly its line number."""
        width = len(self.names)
        with self._opened() as file:
            below = islice(file, self._header_line - 1, None)
            reader = csv.reader(below, delimiter=self._separator, skipinitialspace=True, strict=True)
            header = next(reader)
            for row in reader:
                if not "".join(row).strip() or row == header:
                    continue
                line = reader.line_num + self._header_line - 1
                if len(row) != width:
                    if "".join(row[width:]).strip():
                        raise InputError(
                            f"{self.path}, line {line}: the row has {len(row)} cells and the header has {width}. "
                            "If its numbers have decimal commas, save the file with semicolons between the cells."
                        )
                    row = (row + [""] * width)[:width]
                yield (*row, line)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeDecodeError:
            raise InputError(f'{self.path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
        except csv.Error as error:
            raise InputError(f"{self.path} is not a CSV file: {error}. Look for a quote that is not closed.") from None
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror or error}.") from error


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a sheet, by column."""

    sheet: Sheet
    columns: Sequence[Sequence[str]]
    lines: Sequence[int]

    def __len__(self) -> int:
        return len(self.lines)

    def texts(self, column: int) -> list[str]:
        texts = list(map(str.strip, self.columns[column]))
        return list(map(unguarded, texts)) if "'" in "".join(texts) else texts

    def starts_with_number(self, column: int) -> bool:
        """Is the first cell that is not blank a number?"""
        cell = next((each.strip() for each in self.columns[column] if each.strip().casefold() not in _MISSING), "")
        return any(pattern.fullmatch(cell) for pattern in (*_NUMBER.values(), _NOT_FINITE))

    def numbers(self, column: int, *, blank: float | None = None) -> NDArray[np.float64]:
        """Return a column of finite numbers. With `blank`, that stands for empty cells, and NaN is allowed."""
        cells, mark = self.columns[column], self.sheet.decimal_mark
        joined = "".join(cells)
        try:
            # Plain numbers, which are nearly all, convert in bulk.
            if mark is None or "_" in joined or (mark == "," and "." in joined):
                raise ValueError
            plain = [cell.replace(",", ".") for cell in cells] if mark == "," else cells
            if blank is not None and "" in cells:
                values = np.array([float(cell) if cell else blank for cell in plain])
            else:
                values = np.fromiter(map(float, plain), np.float64, len(cells))
        except ValueError:
            values = np.array([self._number(row, column, blank) for row in range(len(self))], np.float64)
        if blank is None and not np.isfinite(values).all():
            raise self.error(int(np.isfinite(values).argmin()), column, "is not a number. Correct it or remove the row")
        return values

    def error(self, row: int, column: int, problem: str) -> InputError:
        """Return an error about one cell. `problem` continues from the cell's text."""
        cell = self.columns[column][row].strip()
        shown = repr(cell[:40]) if cell else "an empty cell"
        return InputError(
            f'{self.sheet.path}, line {self.lines[row]}, column "{self.sheet.names[column]}": {shown} {problem}.'
        )

    def _number(self, row: int, column: int, blank: float | None) -> float:
        cell = self.columns[column][row].strip().replace("\u2212", "-")
        if cell.casefold() in _MISSING:
            return np.nan if blank is None else blank
        if _NOT_FINITE.fullmatch(cell):
            return float(cell)
        readings = {
            mark: float(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))
            for mark, pattern in _NUMBER.items()
            if pattern.fullmatch(cell)
        }
        if not readings:
            raise self.error(row, column, "is not a number. Correct it or remove the row")
        if self.sheet.decimal_mark in readings:
            return readings[self.sheet.decimal_mark]
        if len(set(readings.values())) > 1:
            low, high = sorted(readings.values(), key=abs)
            raise self.error(
                row,
                column,
                f"may mean {low:g} or {high:g}. Save the file with commas between the cells, "
                "decimal points and no thousands separators",
            )
        return readings.popitem()[1]
