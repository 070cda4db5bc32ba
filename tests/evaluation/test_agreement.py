import json
import math
from dataclasses import astuple

import numpy as np
import pytest

import qpcell
from qpcell.errors import InputError
from qpcell.evaluation.scores import Counts
from qpcell.evaluation.statistics import bootstrap, holm, kappa, numeric_agreement, wilcoxon
from tests.evaluation.builders import run_qpcell, write_csv


def test_limits_of_agreement_worked_by_hand():
    result = numeric_agreement(np.array([2.0, 4, 6, 8]), np.array([1.0, 2, 3, 4]))
    deviation = math.sqrt(5 / 3)
    assert astuple(result.bias) == pytest.approx((2.5, 0.4457, 4.5543), abs=1e-4)
    assert (result.lower_limit.value, result.upper_limit.value) == pytest.approx(
        2.5 + np.array([-1.96, 1.96]) * deviation
    )
    assert (result.pearson.value, result.spearman, result.concordance) == pytest.approx((1, 1, 5 / 12.5))


def test_kappa_equals_its_definition_on_pairs_and_its_interval_the_bootstrap():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 4, 600)
    second = np.clip(first + rng.integers(-1, 2, 600), 0, 3)
    table = np.histogram2d(first, second, 4)[0].astype(int)
    plain, weighted = kappa(table), kappa(table, range(4))
    assert plain.value == pytest.approx(1 - (first != second).mean() / (first[:, None] != second).mean())
    assert weighted.value == pytest.approx(1 - ((first - second) ** 2).mean() / ((first[:, None] - second) ** 2).mean())
    draws = rng.multinomial(600, table.ravel() / 600, 1000).reshape(-1, 4, 4)
    for estimate, positions in ((plain, None), (weighted, range(4))):
        spread = np.std([kappa(each, positions).value for each in draws])
        assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * spread, rel=0.08)


def test_wilcoxon_and_holm_worked_by_hand():
    better = np.arange(1, 8) / 10
    assert wilcoxon(better, [0] * 6 + [math.nan])[0] == 2 / 2**6
    assert wilcoxon(better, better) == (1, 1)
    assert holm([0.04, math.nan, 0.01, 0.03]) == pytest.approx([0.06, math.nan, 0.03, 0.06], nan_ok=True)


def test_the_bootstrap_interval_has_the_width_of_the_binomial_one():
    recall = bootstrap([Counts(1, 0, 0)] * 300 + [Counts(0, 0, 1)] * 100, "recall")
    assert astuple(recall) == pytest.approx(0.75 + np.array([0, -1.96, 1.96]) * math.sqrt(0.75 * 0.25 / 400), abs=0.005)
    assert math.isnan(bootstrap([Counts(5, 1, 1)], "f1").low)


@pytest.fixture
def tables(tmp_path):
    scores = [
        ("a", 4, "negative"),
        ("b", 12, "positive"),
        ("c", 31, "positive"),
        ("d", 28, "negative"),
        ("failed", "", ""),
    ]
    counts = [
        ["d.svs;30 %;Negative"],
        ["c.svs;33,5 %;Positive"],
        ["failed.svs;5 %;Positive"],
        ["b.svs;10 %;Negative"],
        ["a.svs;2 %;Negative"],
    ]
    summary = write_csv(tmp_path / "summary.csv", "slide,positive_percent,status", scores)
    return summary, write_csv(tmp_path / "counts.csv", "\ufeffCase;Ki-67;Status", counts)


def test_rows_pair_by_slide_name_in_a_spreadsheet_as_people_save_it(tables, tmp_path):
    options = "--score", "positive_percent", "--manual", "Ki-67", "--cutoff", 30, "--cutoff", 5
    done = run_qpcell("agreement", *tables, *options, "-o", tmp_path / "page.html", "--json")
    (column,) = json.loads(done.stdout)["columns"]
    assert (column["rows"], column["left_out"], column["numbers"]["bias"]["value"]) == (4, ["failed"], -0.125)
    assert column["categories"]["counts"] == [[1, 0, 0], [0, 1, 0], [0, 1, 1]]
    assert '"failed"' in done.stderr
    assert "Bland-Altman" in (tmp_path / "page.html").read_text("utf-8")


def test_words_get_kappa_only(tables):
    (column,) = qpcell.agreement(*tables, score="status").columns
    assert (column.numbers, column.categories.kappa.value) == (None, 0.5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", 1), ("b", 2), ("c", 3), ("d", 4)], 'Only summary.csv has a row for "failed"'),
        ([("a", 1), ("a", 2)], 'several rows for "a"'),
        ([("a", 1), ("b", "1O"), ("c", 3), ("d", 4), ("failed", 5)], "line 3"),
    ],
)
def test_doubtful_tables_are_refused(tables, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        qpcell.agreement(
            tables[0], write_csv(tmp_path / "bad.csv", "slide,positive_percent", rows), score="positive_percent"
        )


def test_grades_and_case_numbers_are_text(tmp_path):
    rows = [("2023/1", 0), ("2024/1", 0), ("2025/1", "2+")]
    tables = write_csv(tmp_path / "a.csv", "case,grade", rows), write_csv(tmp_path / "b.csv", "case,grade", rows[::-1])
    (column,) = qpcell.agreement(*tables, score="grade").columns
    assert (column.categories.names, column.categories.kappa.value) == (("0", "2+"), 1)


def test_a_constant_score_has_no_correlation(tmp_path):
    table = write_csv(tmp_path / "a.csv", "ours,theirs", [(0, 0)] * 3)
    (column,) = qpcell.agreement(table, score="ours", manual="theirs").to_dict()["columns"]
    assert column["numbers"]["pearson"]["value"] is column["categories"]["kappa"]["value"] is None


def test_real_mitotic_counts(data):
    path = data / "raters" / "fda_mitotic_counts" / "dfCountROI20180627.csv"
    observer, truth = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(3, 8)).T
    (column,) = qpcell.agreement(path, path, score="observer.1", manual="truth", key=["roiID", "modalityID"]).columns
    assert column.rows == 200
    assert column.numbers.pearson.value == pytest.approx(np.corrcoef(observer, truth)[0, 1])
    assert column.categories.weighted_kappa.value == pytest.approx(column.numbers.concordance)


def test_a_count_for_each_slide_pairs_with_the_slides_own_row_of_a_summary(tmp_path):
    rows = [
        (slide, region, score + offset)
        for score, slide in enumerate("abc")
        for region, offset in (("", 0), ("Tumor (1)", 10), ("Tumor (2)", 20))
    ]
    summary = write_csv(tmp_path / "summary.csv", "slide,region,score", rows)
    by_slide = write_csv(tmp_path / "slides.csv", "slide,score", [("a", 0), ("b", 1), ("c", 2)])
    assert qpcell.agreement(summary, by_slide, score="score").columns[0].numbers.mean_absolute_error == 0
    by_region = write_csv(tmp_path / "regions.csv", "slide,region,score", rows[1::3])
    with pytest.raises(InputError, match="Give a --key"):
        qpcell.agreement(summary, by_region, score="score")
    result = qpcell.agreement(summary, by_region, score="score", key=["slide", "region"], skip_unpaired=True)
    assert result.columns[0].numbers.mean_absolute_error == 0


def test_a_count_and_its_percentage_are_different_columns(tmp_path):
    table = write_csv(tmp_path / "a.csv", "ours,Ki-67,Ki-67 %", [(5, 25, 5), (10, 50, 10), (30, 150, 30)])
    (column,) = qpcell.agreement(table, score="ours", manual="Ki-67 %", cutoffs=20).columns
    assert (column.numbers.mean_absolute_error, column.categories.counts.tolist()) == (0, [[2, 0], [0, 1]])
