import re
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qpcell
from qpcell.errors import OutputError
from qpcell.report.charts import Axis, Chart
from tests.evaluation.builders import scattered, write_csv

NAME = "<b id=x>Zoë & co</b>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def raters_table(folder):
    rng = np.random.default_rng(0)
    xy = scattered(40, rng)
    rows = [(rater, *at, NAME) for rater in (NAME, "B", "C") for at in (xy + rng.normal(0, 2, xy.shape))[len(rater) :]]
    return write_csv(folder / "marks.csv", "rater,x,y,class", rows), xy


def a_consensus(folder):
    return qpcell.consensus(raters_table(folder)[0])


def a_comparison(folder):
    table, truth = raters_table(folder)
    return qpcell.compare([], truth, detections=table)


def an_agreement(folder):
    return qpcell.agreement(write_csv(folder / "a.csv", f"{NAME},m", [(1, 2), (3, 3), (7, 5)]), score=NAME, manual="m")


@pytest.mark.parametrize("make", [a_consensus, a_comparison, an_agreement])
def test_a_page_stands_alone_keeps_names_as_text_and_is_the_same_each_time(make, tmp_path):
    paths = [qpcell.write_report(make(tmp_path), tmp_path / f"{run}.html") for run in "ab"]
    page = Page(paths[0])
    assert NAME in page.text
    assert ("id", "x") not in page.attributes
    assert "For research use only" in page.text
    assert not [value for name, value in page.attributes if name in ("src", "href") and not value.startswith("data:")]
    assert not re.search(r"\bnan\b|url\(|@import", paths[0].read_text("utf-8"))
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_page_replaces_only_an_earlier_page(tmp_path):
    result, path = an_agreement(tmp_path), tmp_path / "notes.html"
    path.write_text("mine")
    with pytest.raises(OutputError, match="did not write it"):
        qpcell.write_report(result, path)
    assert path.read_text() == "mine"
    qpcell.write_report(result, path, overwrite=True)
    assert "Bland-Altman" in qpcell.write_report(result, path).read_text("utf-8")


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 4)), min_size=1, max_size=5))
def test_an_axis_holds_its_values_with_a_few_ticks(values):
    axis = Axis.around("", values, np.nan)
    assert ((axis.share(values) > -1e-6) & (axis.share(values) < 1 + 1e-6)).all()
    assert 2 <= len(axis.ticks) <= 9


def test_marks_land_where_the_axes_say():
    chart = Chart("", Axis.around("", [0, 10]), Axis.around("", [0, 1]), 200, 100)
    chart.dots([0, 5, np.nan], [0, 0.25, 1]).histogram([1], [5, 10])
    assert [layer.points for layer in chart.layers] == [
        "0.0,100.0 100.0,75.0",
        "100.0,100.0 100.0,0.0 200.0,0.0 200.0,100.0",
    ]
