"""`qpcell qc`: how much of a slide is fit to score, and where it is not."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from qpcell.assays.assay import Assay, AssayOptions, Result, run_assay
from qpcell.assays.qc.screen import EDGE_WIDTH, INDEX, NOISE_LEVEL, VERDICTS, Screened, poor_areas, squares_of
from qpcell.assays.scope import Scope
from qpcell.measure.quality import SQUARE_PX
from qpcell.objects.collection import Objects
from qpcell.pipeline.options import Options, PathLike
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.report.assay import overview
from qpcell.report.charts import Axis, Chart
from qpcell.report.pictures import Heat, View
from qpcell.report.tables import Table, number
from qpcell.slides.opening import SlideSource

_FAULTS = [each.names[1].lower() for each in VERDICTS[1:]]
_SHOWN = 6


def qc(
    slide: SlideSource, output: PathLike | None = None, *, formats: str | Sequence[str] = (), **options: Unpack[Options]
) -> Result:
    """Judge a slide for blur, noise, folds and pen marks, as every assay does before it counts.

    The result's `objects` are squares of 64 µm with their index, and its `annotations` surround the poor ones.
    """
    return run_assay(QualityControl(), slide, output, None, formats, AssayOptions(**options, keep_poor_quality=True))


class QualityControl(Assay):
    command = "qc"

    def prepare(self, run: Run) -> dict[str, Any]:
        self._task = Screened.of(run, None)
        self._side_px = SQUARE_PX * self._task.screen.view.downsample_x
        return {"square_px": self._side_px, "index_limit": self._task.screen.limit}

    def task(self, run: Run) -> TileTask:
        return self._task

    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        squares = squares_of(found)
        bounds, index = squares.geometry.bounds(), squares.measurement(INDEX)
        areas = (bounds[:, 2:] - bounds[:, :2]).prod(axis=1)
        faults = np.array([squares.in_classes([each.name]) for each in VERDICTS[1:]])

        def scores(rows: np.ndarray) -> dict[str, Any]:
            shares = 100 * faults[:, rows] @ areas[rows] / (areas[rows].sum() or np.nan)
            judged = rows[np.isfinite(index[rows])]
            means = {"quality_index": INDEX, "edge_width_px": EDGE_WIDTH, "noise": NOISE_LEVEL}
            return (
                {"squares": len(rows), "rejected_percent": shares.sum()}
                | {f"{fault}_percent": share for fault, share in zip(_FAULTS, shares, strict=True)}
                | {
                    key: squares.measurement(name)[judged].mean() if len(judged) else None
                    for key, name in means.items()
                }
            )

        total, *parts = map(scores, scope.points_by_group(squares.geometry.centroids()))
        summary, rows = scope.tabulate([total, *parts])
        causes = ", ".join(f"{fault} {share:.3g} %" for fault in _FAULTS if (share := total[f"{fault}_percent"]) > 0)
        headline = f"{total['rejected_percent']:.3g} % of the tissue is rejected ({causes})"
        if not causes:
            headline = "no tissue is rejected" if total["squares"] else "no tissue was found"
        return Result(summary, Objects.of(squares), rows, headline, poor_areas(squares))

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        squares, screen = result.objects.table(), self._task.screen
        index, bounds = squares.measurement(INDEX), squares.geometry.bounds()
        grid = np.full(screen.marks.shape, np.nan)
        sides = SQUARE_PX * screen.view.downsample_xy
        column, row = np.rint(bounds[:, :2] / sides).astype(int).T
        grid[row, column] = index
        heat = Heat.of(grid, self._side_px, "Quality index", screen.limit)

        galleries = {}
        for verdict in VERDICTS:
            rows = np.flatnonzero(squares.in_classes([verdict.name]))
            rows = rows[np.argsort(index[rows], kind="stable")]
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SHOWN)).astype(int)]
            galleries[verdict.name] = [
                View.of(run.slide, (x, y, right - x, bottom - y), f"Index {number(value, 'z.0f')}", None, 256, None)
                for (x, y, right, bottom), value in zip(bounds[rows].tolist(), index[rows].tolist(), strict=True)
            ]
        judged = index[np.isfinite(index)].clip(max=2 * screen.limit)
        x = Axis.around("Quality index (higher is worse)", judged, [0, screen.limit])
        counts, edges = np.histogram(judged, 40, (x.low, x.high))
        chart = Chart("Squares by index", x, Axis.around("Squares", [0, max(counts.max(), 5)]), height=160)
        chart.histogram(counts, edges).guide(screen.limit, [chart.y.low, chart.y.high], label="Limit")
        keys = ["rejected_percent", *(f"{fault}_percent" for fault in _FAULTS), "quality_index"]
        table = Table(
            "Shares of the squares that hold tissue",
            ["", "Squares", "Rejected %", *(f"{fault.title()} %" for fault in _FAULTS), "Mean index"],
            [
                [each["region"] or "Slide", str(each["squares"]), *(number(each[key], "z.1f") for key in keys)]
                for each in result.rows
            ],
        )
        view = overview(run, result.annotations, heat=heat)
        return {"overview": view, "galleries": galleries, "chart": chart, "table": table}
