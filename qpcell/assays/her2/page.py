"""The report: every counted nucleus with its signals marked, and the rejected ones with the reason."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.assay import Result
from qpcell.assays.her2 import nuclei
from qpcell.assays.her2.counting import Counter
from qpcell.assays.her2.probes import PROBES
from qpcell.assays.her2.scoring import is_nucleus
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.run import Run
from qpcell.report.assay import Shortlist, overview, window_around
from qpcell.report.charts import Axis, Chart
from qpcell.report.pictures import Render, View
from qpcell.report.tables import NO_VALUE, Table, number

_MOST_OTHERS = 32
"""Of the spare nuclei, and of those rejected for each reason."""
_LEAST_SIDE_UM = 10.0


def page(run: Run, result: Result, counter: Counter) -> dict[str, Any]:
    lists = [Shortlist(_MOST_OTHERS if code else 10**9) for code in range(len(nuclei.CLASSES))]
    for table in result.objects.batches():
        table = table[is_nucleus(table)]
        # Those with the most HER2 come first: if they were passed over, the reader must see it.
        ranks = -np.nan_to_num(table.measurement(PROBES[0]))
        for each, shortlist in zip(nuclei.CLASSES, lists, strict=True):
            shortlist.add(table, np.where(table.in_classes([each.name]), ranks, np.nan))
    shown = ObjectTable.concat(each.table for each in lists)
    tree, found, owners = shapely.STRtree(shown.geometry.to_shapely()), [], [np.arange(len(shown))]
    for table in result.objects.batches():
        table = table[table.in_classes(PROBES)]
        signal, owner = tree.query(shapely.points(table.geometry.centroids()), "intersects")
        found.append(table[signal])
        owners.append(owner)
    marks = ObjectTable.concat([shown, _ringed(ObjectTable.concat(found), counter.pixel_size_um)])
    owner = np.concatenate(owners)

    render = _renderer(run, counter)
    her2, cep17 = (shown.measurement(name) for name in PROBES)
    galleries: dict[str, list[View]] = {}
    for row, (bounds, name) in enumerate(zip(shown.geometry.bounds(), shown.class_names(), strict=True)):
        side_px = max(1.25 * (bounds[2:] - bounds[:2]).max(), _LEAST_SIDE_UM / counter.pixel_size_um)
        window = window_around(run.slide, (bounds[2:] + bounds[:2]) / 2, side_px)
        caption = f"{her2[row]:g} / {cep17[row]:g}" if her2[row] + cep17[row] > 0 else ""
        view = View.of(run.slide, window, caption, marks[owner == row], 160, render)
        galleries.setdefault(name.split(": ")[-1], []).append(view)

    counted = slice(len(lists[0].table))
    chart = Chart(
        "Counted nuclei",
        Axis.around("CEP17 signals", cep17[counted] + 0.5, [0, 5]),
        Axis.around("HER2 signals", her2[counted] + 0.5, [0, 7]),
        width=260,
        height=200,
    )
    scatter = np.random.default_rng(0).uniform(-0.25, 0.25, (2, counted.stop))
    top = min(chart.x.high, chart.y.high / 2)
    chart.dots(cep17[counted] + scatter[0], her2[counted] + scatter[1]).guide([0, top], [0, 2 * top], label="Ratio 2")
    places = ObjectTable.concat([result.annotations, shown[counted]])
    return {
        "overview": overview(run, places, render=render),
        "galleries": galleries,
        "chart": chart,
        "regions": Table(
            "Counts, with 95 % intervals",
            ["", "Nuclei", "Ratio", "HER2 per cell", "CEP17 per cell", "Group", "Status"],
            [_row(each) for each in result.rows],
        ),
        "in_colour": run.slide.is_rgb or render is None,
    }


def _row(scores: dict[str, Any]) -> list[str]:
    def interval(name: str) -> str:
        value, low, high = (scores[name + end] for end in ("", "_low", "_high"))
        return number(value, ".2f") + ("" if low is None else f" ({low:.2f} to {high:.2f})")

    means = map(interval, ("ratio", "her2_per_cell", "cep17_per_cell"))
    return [
        scores["region"] or "Slide",
        str(scores["nuclei"]),
        *means,
        str(scores["group"] or NO_VALUE),
        scores["status"],
    ]


def _ringed(signals: ObjectTable, pixel_size_um: float) -> ObjectTable:
    """Draw around a signal, not over it."""
    rings = shapely.buffer(signals.geometry.to_shapely(), 0.2 / pixel_size_um, quad_segs=2)
    return replace(signals, geometry=Geometries.from_shapely(rings))


def _renderer(run: Run, counter: Counter) -> Render | None:
    """Show fluorescence with nuclei blue, HER2 red and CEP17 green, at one brightness for the whole page."""
    appearance = run.survey.appearance
    if not appearance.is_fluorescence:
        return None
    nuclear, *probes = counter.primaries.channels
    if run.slide.is_rgb:
        return partial(
            _composite, [0, 1, 2], np.zeros(3), np.full(3, max(appearance.high, *(d.height for d in counter.dots)))
        )
    view = run.survey.view
    fields = [view.read(*window, probes) for window in appearance.contrast().fields(view, 4)] or [np.zeros((1, 1, 2))]
    low = np.array([*np.median(np.concatenate(fields), axis=(0, 1)), appearance.low])
    span = [*(1.3 * dot.height for dot in counter.dots), 1.3 * (appearance.high - appearance.low)]
    return partial(_composite, [*probes, nuclear], low, np.maximum(span, 1e-12))


def _composite(channels: list[int], low: np.ndarray, span: np.ndarray, pixels: np.ndarray) -> NDArray[np.uint8]:
    return ((pixels[..., channels] - low) * (255 / span)).clip(0, 255).astype(np.uint8)
