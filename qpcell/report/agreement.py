"""The page and table of `qpcell agreement`."""

from typing import Any

import numpy as np

from qpcell.evaluation.manual import Agreement, Categories, ColumnAgreement
from qpcell.evaluation.statistics import Estimate, NumericAgreement, Values
from qpcell.report.charts import PALETTE, Axis, Chart
from qpcell.report.tables import NO_VALUE, Table, interval, number

_MOST_CATEGORIES_SHOWN = 15


def measures(result: Agreement) -> Table:
    columns = [_measures(column) for column in result.columns]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, NO_VALUE) for column in columns)] for name in names]
    header = ["", *(column.manual for column in result.columns)]
    return Table(f"{result.score} against the manual values, with 95 % intervals", header, rows)


def page_context(result: Agreement) -> dict[str, Any]:
    sections = [
        {
            "column": column,
            "charts": _charts(result.score, column.values, column.numbers)
            if column.numbers and column.values is not None
            else [],
            "table": _cross_table(column.categories) if column.categories else None,
        }
        for column in result.columns
    ]
    return {
        "title": f"Agreement of {result.score}",
        "measures": measures(result),
        "sections": sections,
        "unpaired": result.unpaired,
    }


def _measures(column: ColumnAgreement) -> dict[str, str]:
    values: dict[str, Estimate | float] = {}
    if numbers := column.numbers:
        values |= {
            "Pearson's r": numbers.pearson,
            "Spearman's rho": numbers.spearman,
            "Lin's concordance": numbers.concordance,
            "Bias (score - manual)": numbers.bias,
            "Lower limit of agreement": numbers.lower_limit,
            "Upper limit of agreement": numbers.upper_limit,
            "Mean absolute error": numbers.mean_absolute_error,
        }
    if categories := column.categories:
        values |= {"Share in the same category": categories.same_share, "Cohen's kappa": categories.kappa}
        values |= {"Weighted kappa": categories.weighted_kappa} if numbers else {}
    texts = {name: interval(value) if isinstance(value, Estimate) else number(value) for name, value in values.items()}
    return {"Rows compared": f"{column.rows:,}"} | texts


def _charts(name: str, values: Values, numbers: NumericAgreement) -> list[Chart]:
    score, manual = values.T
    x, y = Axis.around("Manual", values), Axis.around(name, values)
    scatter = Chart("Score against manual value", x, y, 230, 230)
    _piles(scatter.guide([x.low, x.high], [x.low, x.high], label="Equal"), manual, score)

    bias, low, high = (each.value for each in (numbers.bias, numbers.lower_limit, numbers.upper_limit))
    x, y = Axis.around("Mean of the two", values), Axis.around("Score - manual", score - manual, low, high, 0)
    plot = Chart("Bland-Altman plot", x, y, 300, 230)
    plot.line([x.low, x.high], bias, color=PALETTE[1], label=f"Bias, {bias:z.3g}")
    plot.guide([x.low, x.high], low, label=f"Limits of agreement, {low:z.3g} and {high:z.3g}")
    return [scatter, _piles(plot.guide([x.low, x.high], high), values.mean(axis=1), score - manual)]


def _piles(chart: Chart, x: Values, y: Values) -> Chart:
    """Counts often coincide, so a dot grows with the rows that it stands for."""
    places, counts = np.unique([x, y], axis=1, return_counts=True)
    for count in np.unique(counts):
        chart.dots(*places[:, counts == count], size=round(6 * count**0.35, 1))
    return chart


def _cross_table(categories: Categories) -> Table | None:
    if len(categories.names) > _MOST_CATEGORIES_SHOWN:
        return None
    rows = [[name, *map(str, counts)] for name, counts in zip(categories.names, categories.counts, strict=True)]
    shades = 0.8 * np.sqrt(categories.counts / categories.counts.max())
    return Table("Manual (down), score (across)", ["", *categories.names], rows, shades.tolist())
