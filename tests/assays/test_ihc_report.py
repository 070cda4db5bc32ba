"""The command, and its page in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
import shapely

from tests.assays.ihc_slides import feature, save_features, share, stained
from tests.command import run_qpcell
from tests.tissue import save_slide

REGION = '<img src=x onerror="document.title=1"> Ü&'
# Runs after the page's own script, and leaves what it saw in the page.
READER = """<script>
onload = () => {
  const panel = document.querySelector(".fields"), svg = panel.querySelector("svg");
  const shown = () => [...svg.querySelectorAll("g[stroke]")]
    .filter(g => getComputedStyle(g).display != "none").map(g => g.dataset.layer);
  const seen = { title: document.title, before: shown(), width: svg.viewBox.baseVal.width };
  panel.querySelector("[value=Negative]").click();
  svg.dispatchEvent(new MouseEvent("click"));
  seen.after = shown();
  seen.zoomed = svg.viewBox.baseVal.width;
  seen.names = [...document.querySelectorAll(".whole text")].map(text => text.textContent);
  document.body.dataset.seen = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ihc")
    slide = save_slide(folder / "Präparat 1.ome.tif", stained(share(30, 0.9), (700, 700))[0])
    regions = save_features(folder / "regions.geojson", [feature(shapely.box(0, 0, 700, 690), "Tumor", name=REGION)])
    options = ["--marker", "ki67", "--tumour-type", "breast", "--no-grades", "--regions", regions]
    done = run_qpcell("ihc", slide, "-o", folder / "out", *options)
    assert done.returncode == 0, done.stderr
    return folder / "out"


def test_the_command_writes_scores_objects_and_an_offline_page(results):
    scores = json.loads((results / "Präparat 1.json").read_text("utf-8"))
    assert scores["positive_percent"] == pytest.approx(30, abs=1.5)
    assert scores["regions"][0]["name"] == REGION
    features = json.loads((results / "Präparat 1.geojson").read_text("utf-8"))["features"]
    names = [each["properties"]["classification"]["name"] for each in features]
    assert [names.count(name) for name in ("Hot spot", "Positive", "Negative")] == [
        1,
        scores["positive"],
        scores["negative"],
    ]
    page = (results / "Präparat 1.html").read_text("utf-8")
    assert f"{scores['positive_percent']:.1f} %" in page
    assert str(results.parent) not in page
    assert not re.search(r'href="(?!data:)|<img|\bnan\b|\bNone\b', re.sub(r"base64,[^\"]*", "", page))


def test_the_page_works_in_a_browser(results, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    page = tmp_path / "page.html"
    page.write_text((results / "Präparat 1.html").read_text("utf-8") + READER, "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', shown)[1]))
    assert (seen["title"], sorted(seen["before"]), seen["after"]) == (
        "Präparat 1",
        ["Negative", "Positive"],
        ["Positive"],
    )
    assert seen["zoomed"] == pytest.approx(seen["width"] / 2)
    assert REGION in seen["names"]
