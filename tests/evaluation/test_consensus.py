import json

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

import qpcell
from qpcell.errors import InputError, OutputError, UsageError
from tests.evaluation.builders import feature, run_qpcell, scattered, square, write_csv, write_geojson


def points_of(result):
    (objects,) = result.points.values()
    return objects.table().geometry.xy


def error_of(xy, truth):
    return np.sqrt((KDTree(truth).query(xy)[0] ** 2).mean())


def noisy(truth, rng, scatter, bias=(0, 0), found=1.0):
    kept = truth[rng.random(len(truth)) < found]
    return rng.permutation(kept + rng.normal(bias, scatter, kept.shape))


@pytest.mark.parametrize("bias", [(2, -3), (9, 6)])
def test_detectors_halve_planted_error_and_recover_the_bias(bias):
    rng = np.random.default_rng(0)
    truth = scattered(900, rng)
    clicks = noisy(truth, rng, 2.5, bias)
    result = qpcell.consensus([clicks], detections=[noisy(truth, rng, 1, found=0.9) for _ in range(3)])
    assert len(points_of(result)) == len(clicks)
    assert error_of(points_of(result), truth) < error_of(clicks, truth) / 4
    annotator, detector, *_ = result.contributors
    assert [each.value for each in annotator.bias] == pytest.approx(bias, abs=0.3)
    assert annotator.scatter == pytest.approx([2.6, 2.6], abs=0.25)
    assert [each.value for each in detector.bias] == pytest.approx((0, 0), abs=0.2)


def test_one_biased_annotator_neither_moves_the_consensus_nor_taints_the_others():
    rng = np.random.default_rng(1)
    truth = scattered(400, rng)
    result = qpcell.consensus([noisy(truth, rng, 1, bias) for bias in ((0, 0), (0, 6), (0, 0))])
    assert [each.bias[1].value for each in result.contributors] == pytest.approx([0, 6, 0], abs=0.3)
    assert error_of(points_of(result), truth) < 1


def test_the_order_of_sources_does_not_matter():
    rng = np.random.default_rng(2)
    truth = rng.uniform(0, 300, (200, 2))
    sources = [noisy(truth, rng, 3, found=0.8) for _ in range(4)]
    assert np.array_equal(points_of(qpcell.consensus(sources)), points_of(qpcell.consensus(sources[::-1])))


def test_a_source_is_scored_against_the_consensus_of_the_others():
    rng = np.random.default_rng(3)
    truth = scattered(300, rng)
    sources = [noisy(truth, rng, 1, found=0.7) for _ in range(3)]
    result = qpcell.consensus(detections=sources, max_distance_px=10)
    others = points_of(qpcell.consensus(detections=sources[1:], max_distance_px=10))
    assert result.contributors[0].counts == qpcell.evaluate(sources[0], others, max_distance_px=10).counts
    assert result.contributors[0].counts.f1 < qpcell.evaluate(sources[0], points_of(result)).f1 - 0.1


def test_votes_classes_and_points_to_review(tmp_path):
    marks = {
        "A": [(0, "x"), (100, "x"), (200, "x"), (300, "x"), (400, "x")],
        "B": [(0, "x"), (100, "y"), (200, "y"), (400, "X")],
        "C": [(0, "y"), (100, "z"), (400, "x")],
    }
    rows = [(rater, x, 0, name) for rater, each in marks.items() for x, name in each]
    table = write_csv(tmp_path / "marks.csv", "rater,x,y,class", rows)
    detector = [(2, 0), (100, 0), (200, 0), (500, 0)]
    result = qpcell.consensus(table, detections=[detector], max_distance_px=10)
    assert points_of(result)[:, 0].tolist() == [2, 100, 200, 400]
    assert [name.lower() for name in result.points["marks"].table().class_names()] == ["x"] * 4
    assert {x: reason for _, x, _, reason, _ in result.review_rows()} == {
        100: "Class disputed",
        200: "Class disputed",
        300: "Dropped narrowly",
        400: "Not detected",
        500: "Only detected",
    }
    assert len(points_of(qpcell.consensus(table, min_votes=1, max_distance_px=10))) == 5


def test_detectors_settle_an_even_split():
    assert points_of(qpcell.consensus([[(0, 0)], [(90, 0)]], detections=[[(1, 0)]])).tolist() == [[1, 0]]


def test_sources_with_no_marks_give_an_empty_reference(tmp_path):
    result = qpcell.consensus([np.empty((0, 2))] * 2, tmp_path / "none.geojson")
    assert result.to_dict()["points"] == len(qpcell.read_objects(tmp_path / "none.geojson")) == 0


def test_the_command_writes_points_review_and_page_and_its_helpers_are_not_scored_against_it(tmp_path):
    rng = np.random.default_rng(4)
    truth = scattered(100, rng)
    clicks = write_csv(tmp_path / "clicks.csv", "x,y", noisy(truth, rng, 2, (0, 4)))
    provenance = {"command": "detect", "model": {"name": "some"}, "slide": {"pixel_size_um": 0.25}}
    found = write_geojson(tmp_path / "found.geojson", [feature(square(*at)) for at in truth[2:]], provenance)
    done = run_qpcell("consensus", clicks, found, "-o", tmp_path / "out.geojson", "--json")
    result = json.loads(done.stdout)
    assert [each["role"] for each in result["sources"]] == ["annotator", "detector"]
    assert (result["unit"], result["sources"][0]["bias"]["y"]["value"]) == ("µm", pytest.approx(1, abs=0.15))
    assert len(qpcell.read_objects(tmp_path / "out.review.geojson")) == len(result["review"]) == 2
    assert "clicks.csv" in (tmp_path / "out.html").read_text("utf-8")
    assert qpcell.evaluate(truth, tmp_path / "out.geojson").f1 == 1

    rerun = write_geojson(tmp_path / "rerun.geojson", [feature(square(*at)) for at in truth[9:]], provenance)
    for helper in (clicks.rename(tmp_path / "renamed.csv"), found, rerun):
        with pytest.raises(InputError, match="helped to build"):
            qpcell.evaluate(helper, tmp_path / "out.geojson")


def test_detections_outside_the_annotated_region_do_not_count(tmp_path):
    marks = [
        feature(shapely.box(0, 0, 99, 99), "annotation"),
        feature(shapely.MultiPoint([(10, 10), (60, 60)]), "annotation"),
    ]
    result = qpcell.consensus(
        [write_geojson(tmp_path / "a.geojson", marks)], detections=[[(10, 10), (60, 60), (300, 9)]]
    )
    assert (result.point_count, result.contributors[1].counts.f1, result.review_rows()) == (2, 1, [])


def test_names_from_a_table_stay_inside_the_output_folder(tmp_path):
    rows = [(image, rater, 5, 5) for image in ("a:1", "A?1", "b") for rater in "PQ"]
    qpcell.consensus(write_csv(tmp_path / "marks.csv", "image,rater,x,y", rows), tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.geojson")) == [
        "A_1.geojson",
        "a_1_.geojson",
        "b.geojson",
    ]


def test_wrong_requests_are_refused_before_anything_is_written(tmp_path):
    files = [write_csv(tmp_path / f"{name}.csv", "x,y", [(0, 0)]) for name in "ab"]
    with pytest.raises(OutputError, match="overwrite the input"):
        qpcell.consensus(files, files[0])
    with pytest.raises(UsageError, match="at least two"):
        qpcell.consensus(files[:1], tmp_path / "out.geojson")
    with pytest.raises(UsageError, match="min-votes"):
        qpcell.consensus(files, tmp_path / "out.geojson", min_votes=3)
    assert sorted(tmp_path.iterdir()) == files


def test_ten_pathologists_together_beat_the_median_one(data):
    from benchmarks.evaluation import rater_scores

    consensus, raters = rater_scores(data, "mitosis")
    assert len(raters) == 10
    assert consensus > np.median(raters)


def test_a_region_is_no_point_of_a_reference_in_csv(tmp_path):
    marks = [(10, 10), (80, 20)]
    qpcell.consensus([marks, marks], tmp_path / "reference.csv", regions=shapely.box(0, 0, 99, 99))
    assert qpcell.evaluate(marks, tmp_path / "reference.csv").f1 == 1
