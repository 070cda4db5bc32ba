"""What the ploidy report shows."""

from typing import Any

import numpy as np

from qpcell.assays.assay import Result
from qpcell.assays.ploidy.cycles import Histogram
from qpcell.assays.ploidy.gates import REASONS, Gates
from qpcell.assays.ploidy.nuclei import CONTENT_C, CONTENT_RATIO, EXCLUDED, REFERENCE
from qpcell.assays.ploidy.photometry import CONTACT, ELONGATION, SHARPNESS, SIGNAL, Floats
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.run import Run
from qpcell.report import assay as pages
from qpcell.report.charts import PALETTE, Axis, Chart
from qpcell.report.tables import Table, number

_MOST_DOTS = 1500
_EXAMPLES = 8
_PICTURE_UM = 32


def ploidy_page(
    run: Run,
    result: Result,
    sample: Floats,
    histogram: Histogram,
    gates: Gates,
    columns: dict[str, Floats],
    reference_areas: Regions | None,
) -> dict[str, Any]:
    slide, diploid = run.slide, (result["reference"] or {}).get("signal")
    content_name = CONTENT_C if diploid else CONTENT_RATIO if histogram.cycles else SIGNAL
    lists = {name: pages.Shortlist(_EXAMPLES) for name in ["Most DNA", *REASONS]}
    for table in result.objects.batches():
        signal, excluded = table.measurement(SIGNAL), table.in_classes([EXCLUDED])
        content = table.measurement(content_name)
        lists["Most DNA"].add(table, np.where(excluded, np.nan, -content))
        for reason in REASONS:  # the last digits of the signal serve as a lottery
            lists[reason].add(table, np.where(table.in_classes([f"{EXCLUDED}: {reason}"]), signal * 97 % 1, np.nan))
    shown = {name: each.table for name, each in lists.items() if len(each.table)}
    side_px = _PICTURE_UM * run.survey.slide_px_per_um
    windows = {}
    if "Most DNA" in shown:
        centre = shown["Most DNA"].geometry.centroids()[0]
        windows["Around the nucleus with the most DNA"] = pages.window_around(slide, centre, 8 * side_px)
    fields = pages.fields(slide, pages.seen_in(result.objects, windows), windows)
    drawn = [result.annotations]
    if reference_areas:
        drawn.append(ObjectTable.of(reference_areas.table.geometry, classes=[REFERENCE], class_codes=0))
    return {
        "overview": pages.overview(run, ObjectTable.concat(drawn), fields),
        "fields": fields,
        "histogram": _histogram(sample, histogram, diploid),
        "tables": _tables(result),
        "gates": _gates(columns, gates) if len(sample) else [],
        "galleries": {name: pages.gallery(slide, table, _captions(table), side_px) for name, table in shown.items()},
    }


def _captions(table: ObjectTable) -> list[str]:
    return [f"{content:.1f}c" if np.isfinite(content) else "" for content in table.measurement(CONTENT_C)]


def _histogram(signal: Floats, histogram: Histogram, diploid: float | None) -> Chart | None:
    if not len(signal):
        return None
    lowest = histogram.cycles[0].signal if histogram.cycles else float(np.median(signal))
    unit, title = (diploid / 2, "DNA content, c") if diploid else (lowest, "DNA content, lowest peak = 1")
    x = Axis.around(title, [0, max(np.quantile(signal, 0.995) * 1.1, 2.5 * lowest) / unit])
    counts, edges = np.histogram(signal / unit, np.linspace(0, x.high, 201))
    chart = Chart("DNA histogram, with the fitted cycles", x, Axis.around("Nuclei", [0], counts), 760, 280)
    chart.histogram(counts, edges, color="#9aa4af")
    for place, cycle in enumerate(histogram.cycles):
        expected = np.diff(cycle.below(edges * unit)).sum(axis=0) * len(signal)
        chart.line(edges[1:] - edges[1] / 2, expected, color=PALETTE[place], label=f"Stemline {place + 1}")
    for limit in (5, 9) if diploid else ():
        if limit < x.high:
            chart.guide(limit, [0, chart.y.high], label=f"{limit}c")
    return chart


def _gates(columns: dict[str, Floats], gates: Gates) -> list[Chart]:
    step = -(-len(columns[SIGNAL]) // _MOST_DOTS)
    median = np.nanmedian(columns[SIGNAL])
    signal, least_signal = columns[SIGNAL][::step] / median, gates.least_signal / median
    x = Axis.around("Raw DNA signal, median = 1", [0], signal)
    charts = []
    for caption, name, limit in [
        ("Doublets lie above the line", ELONGATION, gates.most_elongation),
        ("Touching nuclei lie above the line", CONTACT, gates.most_contact),
        ("Blurred nuclei lie below the line", SHARPNESS, gates.least_sharpness),
    ]:
        values = columns[name][::step]
        chart = Chart(caption, x, Axis.around(name.removeprefix("DNA: "), values, [limit]), 250, 200)
        chart.dots(signal, values, size=3).guide([x.low, x.high], limit)
        charts.append(chart.guide(least_signal, [chart.y.low, chart.y.high], color=PALETTE[1], label="Debris"))
    return charts


def _tables(result: Result) -> list[Table]:
    def percent(value: float | None) -> str:
        return number(value, ".1%").replace("%", " %")

    stemlines = [
        [
            str(place),
            *(number(each[key], ".2f") for key in ("dna_index", "peak_ratio")),
            *(percent(each[key]) for key in ("cv", "fraction", "g0_g1", "s", "g2_m")),
        ]
        for place, each in enumerate(result["stemlines"], 1)
    ]
    regions = [
        [each["name"], f"{each['nuclei']:,}", each["ploidy"], number(each["dna_index"], ".2f"), each["reason"] or ""]
        for each in (*result["classes"], *result["regions"])
    ]
    excluded = [[reason, f"{count:,}"] for reason, count in result["excluded"].items() if count]
    tables = [
        Table("Stemlines", ["", "DNA index", "Peak ratio", "CV", "Share", "G0/G1", "S", "G2/M"], stemlines),
        Table("Regions", ["", "Nuclei", "Ploidy", "DNA index", "Reason"], regions),
        Table("Left out", ["", "Nuclei"], excluded),
    ]
    return [table for table in tables if table.rows]
