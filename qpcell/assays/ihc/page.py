"""What the report shows of an IHC score, so that a reader can check it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.assay import Result
from qpcell.assays.density import Grid, HotSpot
from qpcell.assays.ihc.signal import Signal
from qpcell.assays.scope import Scope
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.ids import run_key
from qpcell.pipeline.run import Run
from qpcell.report import assay as parts
from qpcell.report.charts import PALETTE, Axis, Chart
from qpcell.report.overlay import Window
from qpcell.report.tables import Table, number

_BORDERLINE_CELLS = 8
_FIELD_UM, _CROP_UM, _HEAT_SIGMA_UM = 200, 28, 30
_BINS = 70
_SENSITIVITY = 0.25


def percentage(scores: dict[str, Any]) -> str:
    if scores["positive_percent"] is None:
        return number(None)
    return "{positive_percent:.1f} % ({positive_percent_low:.1f} to {positive_percent_high:.1f})".format(**scores)


def headline(name: str, summary: dict[str, Any]) -> str:
    if summary["positive"] is None:
        return f"{name}, nuclei by class of region: " + "; ".join(
            f"{each['class']} {percentage(each)} of {each['cells']:,}" for each in summary["classes"]
        )
    if summary["positive_percent"] is None:
        return f"{name}, {summary['counted']}: no cells"
    cells = summary["positive"] + summary["negative"]
    text = f"{name}, {summary['counted']}: {percentage(summary)} positive, of {cells:,} cells"
    text += f"; hot spot {percentage(summary['hot_spot'])}" if summary["hot_spot"] else ""
    return text + (f"; band {summary['band']}" if summary["band"] else "")


class Evidence:
    """Gathered batch by batch, while the cells are counted. The grid holds positive cells, then all."""

    def __init__(self, signal: Signal, limits: Sequence[float], grid: Grid) -> None:
        self.signal, self.limits, self.grid = signal, limits, grid
        self.spot: HotSpot | None = None
        top = max(1.2, 1.5 * limits[-1]) if signal.stains else max(5 * abs(limits[0]), 2 * limits[-1], 1e-9)
        self._edges = np.linspace(min(-top / 6, limits[0]), top, _BINS + 1)
        self._histograms = np.zeros((2, _BINS), np.int64)
        self._nearby_limits = limits[0] * (1 + _SENSITIVITY * np.array([1, -1]))
        self._above_nearby = np.zeros(2, np.int64)
        self.sums = self._histograms, self._above_nearby
        self.borderline = [parts.Shortlist(_BORDERLINE_CELLS) for _ in range(2)]

    def add(self, table: ObjectTable, counted: NDArray[np.bool_], positive: NDArray[np.bool_]) -> None:
        values = np.where(counted, table.measurement(self.signal.name), np.nan)
        table = replace(table, measurements={self.signal.name: values})
        self._above_nearby += (values[:, None] >= self._nearby_limits).sum(axis=0)
        for side, rows in enumerate((~positive, positive)):
            self._histograms[side] += np.histogram(values[rows].clip(*self._edges[[0, -1]]), self._edges)[0]
            self.borderline[side].add(table, np.where(rows, np.abs(values - self.limits[0]), np.nan))

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        slide, render = run.slide, None if self.signal.stains else self._fluorescence
        px_per_um = run.survey.slide_px_per_um
        heat = 100 * self.grid.heat(self.grid.sums[0], self.grid.sums[1], _HEAT_SIGMA_UM * px_per_um)
        top = 5 * max(1, np.ceil(np.quantile(heat[~np.isnan(heat)], 0.99) / 5)) if self.grid.sums.any() else 100
        windows = self._windows(run, _FIELD_UM * px_per_um)
        shown = run.kept(f"fields-{run_key(repr(windows)).hex()}", lambda: parts.seen_in(result.objects, windows))
        fields = parts.fields(slide, shown, windows, render)
        layer = parts.Heat.of(heat, self.grid.bin_px, "Positive %", min(top, 100))
        annotations = result.annotations[result.annotations.class_codes >= 0]

        cells = ObjectTable.concat([self.borderline[0].table[::-1], self.borderline[1].table])
        values = cells.measurement(self.signal.name)
        captions = [f"{name}, {value:.3g}" for name, value in zip(cells.class_names(), values, strict=True)]
        measured = self._histograms.sum()
        return {
            "overview": parts.overview(run, annotations, fields, layer, render),
            "fields": fields,
            "borderline": parts.gallery(slide, cells, captions, _CROP_UM * px_per_um, render),
            "histogram": self._histogram() if measured else None,
            "cut_off": self.limits[0],
            "nearby": list(zip(self._nearby_limits, 100 * self._above_nearby / max(measured, 1), strict=True)),
            "table": _table(scope, result.rows),
        }

    def _windows(self, run: Run, side_px: float) -> dict[str, Window]:
        """The hot spot, then well-filled fields of typical, low and high staining, as long as they do not overlap."""
        windows = {"Hot spot": self.spot.window} if self.spot else {}
        cells = self.grid.sums[1]
        rows, columns = np.nonzero(cells)
        if not len(rows):
            return windows
        crowding = self.grid.heat(cells, np.ones_like(cells), side_px / 4)[rows, columns]
        rows, columns = (each[crowding >= np.median(crowding)] for each in (rows, columns))
        xy = (np.column_stack([columns, rows]) + 0.5) * self.grid.bin_px
        shares = self.grid.heat(self.grid.sums[0], cells, side_px / 4)[rows, columns]
        ranks = np.argsort(np.argsort(shares, kind="stable")) / len(shares)
        for caption, quantile in {"Typical staining": 0.5, "Low staining": 0.05, "High staining": 0.95}.items():
            fits = np.abs(ranks - quantile) < 0.2
            for x, y, width, height in windows.values():
                size = np.array([width, height])
                fits &= (np.abs(xy - (x, y) - size / 2) > (size + side_px) / 2).any(axis=1)
            if fits.any():
                best = np.where(fits, np.abs(ranks - quantile), np.inf).argmin()
                windows[caption] = parts.window_around(run.slide, xy[best], side_px)
        return windows

    def _histogram(self) -> Chart:
        """On a scale of square roots, or the negative cells would dwarf the rest."""
        most = self._histograms.max()
        counts = Axis.around("", [0, max(most, 6)])
        ticks = [(np.sqrt(value), text) for value, text in counts.ticks]
        y = Axis("Cells (square-root scale)", 0, np.sqrt(counts.high), ticks)
        low, high = self._edges[[0, -1]].tolist()
        marks = [each for each in Axis.around("", [0, 0.8 * high]).ticks if each[0] <= high]
        chart = Chart("Intensity of the cells", Axis(self.signal.name, low, high, marks), y, 620, 220)
        for histogram, label, color in zip(self._histograms, ("Negative", "Positive"), PALETTE, strict=False):
            chart.histogram(np.sqrt(histogram), self._edges, color=color, label=label)
        label = f"Cut-off{'s' * (len(self.limits) > 1)}: {', '.join(f'{limit:g}' for limit in self.limits)}"
        for place, limit in enumerate(self.limits):
            chart.guide(limit, [y.low, y.high], label="" if place else label)
        return chart

    def _fluorescence(self, pixels: np.ndarray) -> NDArray[np.uint8]:
        """Nuclei in blue and the marker in green, alike in every picture."""
        appearance, floor = self.signal.appearance, self.signal.floor or 0
        nuclei = appearance.image(pixels[..., appearance.channels])[..., 0]
        marker = (pixels[..., self.signal.channel].astype(np.float32) - floor) * (300 / self._edges[-1])
        return np.dstack([nuclei // 5, np.nan_to_num(marker).clip(0, 255).astype(np.uint8), nuclei])


def _table(scope: Scope, rows: list[dict[str, Any]]) -> Table:
    columns = {
        "Cells": ("cells", ","),
        "Positive": ("positive", ","),
        "1+": ("1+", ","),
        "2+": ("2+", ","),
        "3+": ("3+", ","),
        "H-score": ("h_score", ".0f"),
        "Allred": ("allred_score", ""),
        "mm²": ("area_mm2", ".3g"),
        "Cells per mm²": ("cells_per_mm2", ",.0f"),
    }
    rows = rows if scope.pooled else rows[1:]
    columns = {name: each for name, each in columns.items() if any(row[each[0]] is not None for row in rows)}
    banded = any(row["band"] for row in rows)
    cells = [
        [
            (row["region"] or f"Total {scope.label}") + " (missing)" * bool(row.get("missing")),
            percentage(row),
            *(number(row[key], pattern) for key, pattern in columns.values()),
            *[row["band"] or ""] * banded,
        ]
        for row in rows
    ]
    return Table("", ["", "Positive % (95 % interval)", *columns, *["Band"] * banded], cells)
