"""How well a score agrees with a lab's manual counts."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import InputError, UsageError
from qpcell.evaluation.results import plain
from qpcell.evaluation.sources import image_name, listed
from qpcell.evaluation.statistics import Estimate, NumericAgreement, Values, kappa, numeric_agreement
from qpcell.objects.formats.spreadsheet import Rows, Sheet, column_key
from qpcell.pipeline.options import several

logger = logging.getLogger(__name__)

_KEY_COLUMNS = ("slide", "name", "image")
_MOST_CATEGORIES = 100


@dataclass(frozen=True, eq=False)
class Categories:
    names: tuple[str, ...]
    counts: NDArray[np.int64]
    """(manual category, score's category)."""
    same_share: float
    kappa: Estimate
    weighted_kappa: Estimate
    """With quadratic weights, for numbers only."""


@dataclass(frozen=True, eq=False)
class ColumnAgreement:
    """The score against one manual column, over the rows that have both."""

    manual: str
    rows: int
    values: Values | None
    """(row, 2): the score and the manual value, if they are numbers."""
    numbers: NumericAgreement | None
    categories: Categories | None
    left_out: tuple[str, ...]
    """Rows that lack either value, such as failed slides."""


@dataclass(frozen=True, eq=False)
class Agreement:
    score: str
    columns: tuple[ColumnAgreement, ...]
    unpaired: tuple[str, ...]
    """Rows that only one table has."""

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        shown = ("manual", "rows", "numbers", "categories", "left_out")
        columns = [{name: getattr(column, name) for name in shown} for column in self.columns]
        return plain({"score": self.score, "columns": columns, "unpaired": self.unpaired})


def agreement(
    summary: str | os.PathLike[str],
    counts: str | os.PathLike[str] | None = None,
    *,
    score: str,
    manual: Sequence[str] = (),
    key: Sequence[str] = (),
    cutoffs: float | Sequence[float] = (),
    skip_unpaired: bool = False,
) -> Agreement:
    """Compare the column `score` of one CSV table with each `manual` column of another, or of the same one.

    Rows are paired by the `key` columns; by default by the slide's name, or else the first column. `manual` defaults to
    the score's name. Kappa is of the bands between `cutoffs`, or of the values if they are words or whole numbers.
    """
    manual, key, bands = several(manual), several(key), np.unique(cutoffs).tolist()
    if counts is None and (not manual or key):
        raise UsageError("With one table, name its --manual column, and no --key. Or give a second table.")
    if not np.isfinite(bands).all():
        raise UsageError("A --cutoff must be a number.")
    manual = manual or [score]
    ours, theirs = _read(Path(summary), [score, *key]), _read(Path(counts or summary), [*manual, *key])
    if counts is None:
        our_rows = their_rows = {f"line {line}": row for row, line in enumerate(ours.lines)}
    else:
        by_slide = not key and any(table.sheet.find("region") is None for table in (ours, theirs))
        our_rows, their_rows = (_keyed(table, key, by_slide=by_slide) for table in (ours, theirs))
    names = [name for name in our_rows if name in their_rows]
    for table, rows in ((ours, our_rows), (theirs, their_rows)):
        if lonely := [name for name in rows if name not in our_rows or name not in their_rows]:
            problem = f"Only {table.sheet.path.name} has a row for {listed(lonely)}."
            if not skip_unpaired:
                raise InputError(
                    f"{problem} Correct the names, choose a --key, or leave those out with --skip-unpaired."
                )
            logger.warning("%s Left out.", problem)
    scores = _values(ours, score)[[our_rows[name] for name in names]]
    columns = tuple(
        _compare(column, scores, _values(theirs, column)[[their_rows[name] for name in names]], names, bands)
        for column in manual
    )
    return Agreement(score, columns, tuple(sorted(our_rows.keys() ^ their_rows.keys())))


def _read(path: Path, columns: Sequence[str]) -> Rows:
    wanted = set(map(column_key, columns))
    return Sheet(path, lambda keys: wanted <= set(keys), f"the columns {listed(columns)}").rows()


def _column(rows: Rows, name: str) -> int:
    """The exact name comes first, as "Ki-67" and "Ki-67 %" have the same `column_key`."""
    names = rows.sheet.names
    return names.index(name) if names.count(name) == 1 else rows.sheet.find(name) or 0


def _keyed(rows: Rows, key: Sequence[str], *, by_slide: bool) -> dict[str, int]:
    """Return each name's row. With `by_slide`, a slide's own row in summary.csv stands for those of its regions."""
    columns = [_column(rows, name) for name in key] or [rows.sheet.find(*_KEY_COLUMNS) or 0]
    names = [" / ".join(image_name(cell) for cell in cells) for cells in zip(*map(rows.texts, columns), strict=True)]
    named = list(enumerate(names))
    if by_slide and (column := rows.sheet.find("region")) is not None:
        regions = rows.texts(column)
        totalled = {name for row, name in named if not regions[row]}
        named = [(row, name) for row, name in named if not (regions[row] and name in totalled)]
    if repeated := [name for name, count in Counter(name for _, name in named).items() if count > 1]:
        raise InputError(
            f"{rows.sheet.path} has several rows for {listed(repeated, 2)}. "
            "Give a --key for each column that tells its rows apart."
        )
    return {name: row for row, name in named}


def _values(rows: Rows, name: str) -> np.ndarray:
    """Return words if most cells are, or if they are grades such as "2+". A typing slip among numbers is an error."""
    column = _column(rows, name)
    cells = [cell.removesuffix("%").strip() for cell in rows.texts(column)]
    words = ["" if cell.casefold() in ("na", "n/a", "#n/a", "nan", "-") else cell.casefold() for cell in cells]
    numeric = [word[-1].isdigit() and not word[0].isalpha() for word in words if word]
    if 2 * sum(numeric) < len(numeric) or any(word.endswith("+") for word in words):
        return np.array(words)
    return replace(rows, columns=[cells] * len(rows.columns)).numbers(column, blank=np.nan)


def _compare(
    column: str, scores: np.ndarray, manual: np.ndarray, names: Sequence[str], cutoffs: Sequence[float]
) -> ColumnAgreement:
    numeric = scores.dtype.kind == "f"
    if numeric != (manual.dtype.kind == "f") or (cutoffs and not numeric):
        raise InputError(f'The score and "{column}" must both be numbers, or both be words with no --cutoff.')
    values = np.column_stack([scores, manual])
    usable = (np.isfinite(values) if numeric else values != "").all(axis=1)
    values, left_out = values[usable], [name for name, ok in zip(names, usable, strict=True) if not ok]
    if len(values) < 3:
        raise InputError(f'Only {len(values)} rows have both the score and "{column}". Agreement needs at least 3.')
    if left_out:
        logger.warning('The score or "%s" is empty for %s. Left out.', column, listed(left_out))
    numbers = numeric_agreement(*values.T) if numeric else None
    categories = _categories(values, cutoffs, numeric=numeric)
    return ColumnAgreement(column, len(values), values if numeric else None, numbers, categories, tuple(left_out))


def _categories(values: np.ndarray, cutoffs: Sequence[float], *, numeric: bool) -> Categories | None:
    if cutoffs:
        positions, codes = np.arange(len(cutoffs) + 1), np.digitize(values, cutoffs)
        between = (f"{low:g} to under {high:g}" for low, high in pairwise(cutoffs))
        names = (f"under {cutoffs[0]:g}", *between, f"{cutoffs[-1]:g} or more")
    else:
        positions, codes = np.unique(values, return_inverse=True)
        if len(positions) > _MOST_CATEGORIES or (numeric and (positions % 1).any()):
            return None
        names = tuple(f"{each:g}" if numeric else str(each) for each in positions.tolist())
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, tuple(codes.reshape(-1, 2).T[::-1]), 1)
    weighted = kappa(counts, positions) if numeric else Estimate()
    return Categories(names, counts, float(np.trace(counts) / len(values)), kappa(counts), weighted)
