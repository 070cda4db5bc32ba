import base64
import json
import re

import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile

import qpcell
from qpcell.errors import InputError, UsageError
from tests.evaluation.builders import feature, painted_field, run_qpcell, scattered, square, write_csv, write_geojson
from tests.tissue import fluorescence


@pytest.fixture
def study(tmp_path):
    """Six fields with their true points, and a rival's results that lack more nuclei from each."""
    rng = np.random.default_rng(0)
    (tmp_path / "slides").mkdir()
    for number in range(6):
        centres = scattered(25, rng, 32)
        tifffile.imwrite(tmp_path / "slides" / f"{number}.tif", painted_field(centres, 192, rng), photometric="rgb")
        write_csv(tmp_path / "truth" / f"{number}.csv", "x,y", centres)
        write_geojson(tmp_path / "rival" / f"{number}.geojson", [feature(square(*at)) for at in centres[number + 5 :]])
    return tmp_path


def test_the_command_ranks_tests_times_and_shows_the_detectors(study):
    inputs = study / "slides", "--truth", study / "truth", "--detections", study / "rival"
    done = run_qpcell("compare", *inputs, "--model", "watershed", "--pixel-size", 0.5, "-o", study / "out", "--json")
    ours, rival = json.loads(done.stdout)["detectors"]
    assert (ours["name"], ours["f1"], ours["p_signed_rank"]) == ("watershed", 1, None)
    assert ours["megapixels_per_s"] == pytest.approx(6 * 192**2 / 1e6 / ours["seconds"])
    assert (rival["recall"], rival["p_signed_rank"], rival["seconds"]) == (0.7, 2 / 2**6, None)
    assert 0.6 < rival["intervals"]["recall"]["low"] < 0.7 < rival["intervals"]["recall"]["high"] < 0.8
    assert [each["cost"]["total"] for each in rival["by_matching"].values()] == pytest.approx([45 * 5**2] * 5)
    classes = qpcell.read_objects(study / "out" / "rival" / "0.geojson").table().class_names()
    assert sorted(classes) == ["Hit"] * 20 + ["Miss"] * 5
    page = (study / "out" / "comparison.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 3 * 2
    assert str(study) not in page


def test_a_sweep_cell_equals_a_run_at_that_threshold(study):
    slide, truth = study / "slides" / "0.tif", study / "truth" / "0.csv"
    result = qpcell.compare(slide, truth, models="brightfield", sweep=True, pixel_size_um=0.5)
    sweep = result.detectors[0].sweep
    assert (sweep.diameters[0], sweep.diameters[-1], sweep.unit) == (2.5, 7.5, "µm")
    for row, threshold in ((3, 0.4), (8, 0.9)):
        cells = qpcell.detect(slide, model=f"brightfield:threshold={threshold}", pixel_size_um=0.5)
        assert sweep.counts[row, 5] == qpcell.evaluate(cells, truth).counts
    assert "Threshold against diameter" in qpcell.write_report(result, study / "page.html").read_text("utf-8")


def test_points_among_the_detectors_put_all_on_one_matching():
    outlines = feature(square(0, 0))
    result = qpcell.compare([], outlines, detections=[feature(square(0, 0, 4)), [(1, 1)]])
    assert [(each.evaluation.matching, each.f1.value) for each in result.detectors] == [("optimal", 1)] * 2


def test_models_refine_points_on_their_slide(study):
    truth = np.loadtxt(study / "truth" / "0.csv", delimiter=",", skiprows=1)
    result = qpcell.consensus([truth + 3], slides=study / "slides" / "0.tif", models=["watershed"], pixel_size_um=0.5)
    assert [each.value for each in result.contributors[0].bias] == pytest.approx([1.5, 1.5], abs=0.15)
    assert qpcell.evaluate(truth, result.points["0"], max_distance_px=1).f1 == 1


def test_a_wrong_model_is_found_before_any_work(study):
    with pytest.raises(UsageError, match="no model"):
        qpcell.compare(study / "slides", study / "truth", study / "out", models=["watershed", "waterhsed"])
    assert not (study / "out").exists()


@pytest.mark.parametrize("form", [np.array, lambda xy: qpcell.read_objects(shapely.points(xy))])
def test_one_detector_needs_no_list(form):
    truth = [(0, 0), (50, 0)]
    assert qpcell.compare([], truth, detections=form(truth)).detectors[0].f1.value == 1
    assert qpcell.consensus({"a": truth}, detections={"a": form(truth)}).point_count == 2


def test_the_pictures_show_the_channel_in_which_the_nuclei_were_found(tmp_path):
    nuclei = fluorescence()[0].squeeze()
    slide = tmp_path / "a.ome.tif"
    tifffile.imwrite(slide, np.stack([np.zeros_like(nuclei), nuclei]), metadata={"axes": "CYX"})
    result = qpcell.compare(slide, [(50, 50)], models="watershed", channel=1, pixel_size_um=0.5)
    page = qpcell.write_report(result, tmp_path / "page.html").read_text("utf-8")
    assert imagecodecs.jpeg8_decode(base64.b64decode(re.search('jpeg;base64,([^"]+)', page)[1])).max() > 200


def test_marks_may_lie_beside_their_slides(study):
    folder = study / "slides"
    for path in (study / "truth").iterdir():
        path.rename(folder / path.name)
    assert qpcell.compare(folder, folder, detections=study / "rival").detectors[0].recall.value == 0.7
    assert qpcell.evaluate(study / "rival", folder, slides=folder).recall == 0.7
    assert qpcell.consensus(folder, detections=study / "rival", slides=folder).point_count == 6 * 25
    (folder / "0.csv").unlink()
    with pytest.raises(InputError, match='no file for "0"'):
        qpcell.compare(folder, folder, detections=study / "rival")
