"""The page and table of `qpcell compare`."""

from functools import partial
from typing import Any

import numpy as np

from qpcell.evaluation.comparison import Comparison, Contender
from qpcell.evaluation.results import count_error_percent
from qpcell.evaluation.review import OUTCOMES
from qpcell.evaluation.sweep import THRESHOLDS, Sweep
from qpcell.report.charts import PALETTE, Axis, Chart
from qpcell.report.evaluation import MATCHINGS, class_tables, rule_text
from qpcell.report.overlay import display_rgb
from qpcell.report.pictures import View, css
from qpcell.report.tables import Table, interval, number, plural
from qpcell.slides.opening import open_slide


def ranking(result: Comparison) -> Table:
    best = result.detectors[0].evaluation
    rows = [
        [
            each.name,
            interval(each.f1),
            number(each.precision.value),
            number(each.recall.value),
            *map(number, (each.evaluation.pq, each.evaluation.aji) if best.f1_by_iou else ()),
            number(count_error_percent(each.evaluation.counts), "+.1f"),
            "best" if each is result.detectors[0] else number(each.p_signed_rank, ".2g"),
            number(each.seconds, ",.2f"),
            number(each.megapixels_per_s, ",.1f"),
        ]
        for each in result.detectors
    ]
    outlines = ["PQ", "AJI"] if best.f1_by_iou else []
    header = [
        "Detector",
        "F1 (95 % interval)",
        "Precision",
        "Recall",
        *outlines,
        "Count error %",
        "p",
        "Seconds",
        "Mpx/s",
    ]
    return Table(f"{plural(len(best.images), 'image')}, {rule_text(best)}", header, rows)


def page_context(result: Comparison) -> dict[str, Any]:
    detectors, best = result.detectors, result.detectors[0]
    per_image = np.array([each.f1_per_image for each in detectors]).T
    images, names = [image.name for image in best.evaluation.images], [each.name for each in detectors]
    rows = [[image, *map(number, scores)] for image, scores in zip(images, per_image, strict=True)]
    shown_outcomes = [
        each for each in OUTCOMES if each.name != "Wrong class" or any(d.evaluation.classes for d in detectors)
    ]
    return {
        "title": "Comparison of detectors",
        "best": best,
        "best_f1": number(best.f1.value),
        "rivals": [each.name for each in detectors[1:] if not each.p_signed_rank < 0.05],
        "ranking": ranking(result),
        "charts": [_f1_chart(detectors), *([_iou_chart(detectors)] if best.evaluation.f1_by_iou else [])],
        "tests": _tests(detectors),
        "fields": _fields(result, images, per_image[:, 0]),
        "outcomes": [{"label": each.name, "color": css(each.color)} for each in shown_outcomes],
        "sweeps": [(each.name, _sweep_tables(each.sweep)) for each in detectors if each.sweep],
        "classes": [table for each in detectors for table in class_tables(each.evaluation, f"{each.name}. ")],
        "costs": _costs(detectors),
        "per_image": Table("F1 of each image", ["Image", *names], rows, _shades(per_image)),
    }


def _f1_chart(detectors: tuple[Contender, ...]) -> Chart:
    x = Axis.around("F1", *(each.f1_per_image for each in detectors))
    names = Axis.of_names([each.name if len(each.name) < 28 else f"{each.name[:26]}…" for each in detectors])
    chart = Chart("F1 of each image, and pooled", x, names, height=max(120, 34 * len(detectors)))
    for row, each in enumerate(detectors):
        labels = ("", "") if row else ("One image", "Pooled, with its 95 % interval")
        chart.dots(each.f1_per_image, row - 0.14, label=labels[0])
        chart.line([each.f1.low, each.f1.high], row + 0.14, color="#000", label=labels[1])
        chart.line(each.f1.value, [row + 0.04, row + 0.24], color="#000")
    return chart


def _iou_chart(detectors: tuple[Contender, ...]) -> Chart:
    caption = "F1 as outlines must fit more closely" + (
        f" (best {len(PALETTE)})" if len(detectors) > len(PALETTE) else ""
    )
    chart = Chart(caption, Axis.around("IoU", [0.5, 0.95]), Axis.around("F1", [0, 1]), height=200)
    for each, color in zip(detectors, PALETTE, strict=False):
        by_iou = each.evaluation.f1_by_iou
        chart.line(list(by_iou), list(by_iou.values()), color=color, label=each.name)
    return chart


def _tests(detectors: tuple[Contender, ...]) -> Table:
    rows = [
        [each.name, interval(each.precision), interval(each.recall)]
        + [
            number(each.evaluation.mean_per_image("f1")),
            number(each.evaluation.mean_absolute_count_error_percent, ".1f"),
        ]
        + ["best" if each is detectors[0] else number(p, ".2g") for p in (each.p_signed_rank, each.p_rank_sum)]
        for each in detectors
    ]
    header = ["Detector", "Precision", "Recall", "Mean F1", "Mean count error %", "p, signed-rank", "p, rank-sum"]
    return Table("Intervals, means over images, and Wilcoxon tests", header, rows)


def _costs(detectors: tuple[Contender, ...]) -> Table:
    def cell(each: Contender, method: Any) -> str:
        result = each.by_matching.get(method)
        return f"{result.cost.total:,.0f} ({number(result.f1)})" if result and result.cost else number(None)

    cost = detectors[0].by_matching["optimal"].cost
    rows = [[each.name, *(cell(each, method) for method in MATCHINGS)] for each in detectors]
    return Table(f"Total cost{f' in {cost.unit}' if cost else ''}, and F1", ["Detector", *MATCHINGS.values()], rows)


def _sweep_tables(sweep: Sweep) -> list[Table]:
    tables = []
    for caption, score in (("F1", "f1"), ("Precision", "precision"), ("Recall", "recall")):
        values = np.array(sweep.scores(score))
        rows = [
            [f"{level:g}", *(number(100 * each, ".0f") for each in row)]
            for level, row in zip(THRESHOLDS, values, strict=True)
        ]
        caption = f"{caption} %, by threshold (down) and diameter in {sweep.unit}"
        tables.append(Table(caption, ["", *(f"{each:.3g}" for each in sweep.diameters)], rows, _shades(values)))
    return tables


def _shades(scores: np.ndarray) -> list[list[float]]:
    """The higher powers part the good scores, which are the ones that matter."""
    known = np.nan_to_num(scores)
    return (0.8 * (known / max(known.max(), 1e-9)) ** 6).tolist()


def _fields(result: Comparison, images: list[str], f1: np.ndarray) -> list[tuple[str, list[View]]]:
    """Show the best detector's median, worst and best image."""
    order = [at for at in np.argsort(f1) if np.isfinite(f1[at])]
    if not (order and result.fields):
        return []
    picks: dict[int, str] = {}
    for place, word in ((len(order) // 2, "Median image: "), (0, "Worst image: "), (-1, "Best image: ")):
        picks.setdefault(order[place], word if len(order) > 2 else "")
    sections = []
    for at, word in picks.items():
        field = result.fields[images[at]]
        with open_slide(field.slide) as slide:
            render = partial(display_rgb, slide, nuclear_channel=field.channel)
            view = View.of(slide, field.window, "", None, 480, render)
        drawn = [
            view.showing(each.outcomes[images[at]], f"{each.name}: F1 {number(each.f1_per_image[at])}")
            for each in result.detectors
        ]
        sections.append((word + images[at], drawn))
    return sections
