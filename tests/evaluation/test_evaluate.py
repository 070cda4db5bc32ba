import json
import math

import numpy as np
import pytest
import shapely
import tifffile

import qpcell
from qpcell.errors import InputError, OutputError, UsageError
from qpcell.evaluation.scores import Counts, score_outlines
from tests.evaluation.builders import feature, labels_of, run_qpcell, scattered, square, stars, write_csv, write_geojson

DETECTED = {"command": "detect", "model": {"name": "some"}, "slide": {"pixel_size_um": 0.5}}


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def test_a_cell_is_compared_by_its_nucleus():
    cell = feature(square(55, 50, 40), "cell", nucleus=square(50, 50))
    result = qpcell.evaluate(collection(cell), collection(feature(square(52, 50), "annotation")))
    assert (result.matching, result.f1, result.pq) == ("iou", 1, pytest.approx(80 / 120))
    assert [iou for iou, f1 in result.f1_by_iou.items() if f1] == [0.5, 0.55, 0.6, 0.65]
    assert qpcell.evaluate(collection(cell), collection(feature(square(52, 50))), min_iou=0.7).f1 == 0


def test_a_label_file_is_scored_on_its_pixels(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, (120, 90), (60, 2))
    predicted, labels = stars(centres + 1, rng), labels_of(stars(centres, rng), (90, 120))
    tifffile.imwrite(tmp_path / "labels.tif", labels)
    expected = score_outlines(predicted, labels)
    for truth in (tmp_path / "labels.tif", labels):
        result = qpcell.evaluate(collection(*map(feature, predicted.to_shapely())), truth)
        assert (result.f1, result.pq, result.aji, result.dice) == (
            expected.f1,
            expected.pq,
            expected.aji,
            expected.dice,
        )


def test_a_label_image_of_another_size_is_refused(tmp_path):
    slide = {"slide": {"width": 40, "height": 40}}
    predicted = write_geojson(tmp_path / "a.geojson", [feature(square(10, 10))], DETECTED | slide)
    with pytest.raises(InputError, match="40 × 40 px and 20 × 20 px"):
        qpcell.evaluate(predicted, np.eye(20, dtype=np.uint8))


def test_classes_give_a_confusion_matrix_whatever_their_case(tmp_path):
    given = [(0, "Positive"), (100, "Positive"), (200, "Negative"), (900, "Negative")]
    marked = [(0, 0, "positive"), (100, 0, "negative"), (200, 0, "negative"), (300, 0, "positive")]
    predicted = collection(*(feature(square(x, 0), class_name=name) for x, name in given))
    truth = write_csv(tmp_path / "truth.csv", "x,y,class", marked)
    result = qpcell.evaluate(predicted, truth, review=tmp_path / "review.geojson")
    assert result.f1 == 0.75
    assert {name.lower(): each for name, each in result.classes.items()} == {
        "positive": Counts(1, 1, 1),
        "negative": Counts(1, 1, 1),
    }
    assert result.to_dict()["confusion"]["counts"] == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]  # negative, positive, none
    review = qpcell.read_objects(tmp_path / "review.geojson").table()
    assert dict(zip(review.geometry.centroids()[:, 0].round(), review.class_names(), strict=True)) == {
        0: "Hit",
        100: "Wrong class",
        200: "Hit",
        300: "Miss",
        900: "False alarm",
    }


@pytest.mark.parametrize("base", ["", "Tumor: "])
def test_a_grade_is_right_where_the_truth_only_says_positive(tmp_path, base):
    def marks(*names):
        return collection(*(feature(square(99 * x, 0), class_name=base + name) for x, name in enumerate(names)))

    graded, plain = marks("1+", "3+", "2+", "Negative"), marks("Positive", "Positive", "Negative", "Negative")
    result = qpcell.evaluate(graded, plain, review=tmp_path / "review.geojson")
    assert result.classes == {f"{base}Negative": Counts(1, 0, 1), f"{base}Positive": Counts(2, 1, 0)}
    review = qpcell.read_objects(tmp_path / "review.geojson").table()
    assert list(review.class_names()) == ["Hit", "Hit", "Wrong class", "Hit"]
    assert qpcell.evaluate(plain, graded).classes[f"{base}Positive"] == Counts(2, 0, 1)
    assert qpcell.evaluate(graded, marks("2+", "3+", "Positive", "Negative")).classes[f"{base}1+"] == Counts(0, 1, 0)


def test_a_corrected_result_is_the_truth_only_where_it_was_corrected(tmp_path):
    def by_qpcell(number, shape, *more):
        return feature(shape, *more) | {"id": f"{number:08x}-ce11-8000-8000-000000000000"}

    cells = [by_qpcell(x, square(x, 0)) for x in range(0, 1000, 50)]
    hot_spot = by_qpcell(1, square(800, 0, 220), "annotation", "Hot spot")
    region, added = feature(square(50, 0, 120), "annotation"), feature(shapely.Point(50, 40), "annotation")

    def counts(*features):
        return qpcell.evaluate(collection(*cells), write_geojson(tmp_path / "exported.geojson", features)).counts

    assert counts(*cells[1:], hot_spot, region, added) == Counts(2, 1, 1)
    assert counts(*cells[1:], hot_spot, added) == Counts(19, 1, 1)
    assert counts(*cells[:-1], region).false_alarms == 1  # nothing shows that the region was for correcting
    strays = [feature(shapely.Point(x, 40), "annotation") for x in (500, 700)]
    assert counts(*cells[1:], region, added, strays[0]) == Counts(2, 1, 1)
    assert counts(*cells[1:], region, added, *strays) == Counts(19, 1, 3)


def test_unclassified_predictions_get_the_share_found_and_no_class_scores(tmp_path):
    truth = write_csv(tmp_path / "truth.csv", "x,y,class", [(0, 0, "a"), (50, 0, "a"), (99, 0, "b")])
    result = qpcell.evaluate([(0, 0), (99, 0)], truth)
    assert (result.found_by_class, result.classes) == ({"a": 0.5, "b": 1}, {})


@pytest.mark.parametrize(
    ("matching", "hits", "cost"),
    [
        ("optimal", 1, 4 + 25),
        ("greedy", 1, 4 + 25),
        ("optimal-box", 1, 25),
        ("greedy-box", 1, 25),
        ("inside", 1, 4 + 25),
    ],
)
def test_the_five_matchings_and_their_cost(matching, hits, cost):
    triangle = shapely.Polygon([(0, 0), (12, 0), (0, 12)])  # centroid (4, 4), box centre (6, 6)
    truth = {"optimal-box": (6, 6), "greedy-box": (6, 6)}.get(matching, (4, 6))
    result = qpcell.evaluate(collection(feature(triangle)), [truth, (80, 80)], matching=matching, max_distance_px=5)
    assert (result.counts.hits, result.cost.total, result.cost.unit) == (hits, pytest.approx(cost), "px²")


def test_points_inside_true_outlines():
    truth = collection(feature(square(0, 0)), feature(square(50, 0)))
    assert qpcell.evaluate([(4, 4), (56, 0), (99, 0)], truth, matching="inside").counts == Counts(1, 2, 1)


def test_distances_are_in_micrometres_only_when_a_pixel_size_is_known(tmp_path):
    features, truth = [feature(square(9, 0)), feature(square(211, 0))], [(0, 0), (200, 0)]
    calibrated = write_geojson(tmp_path / "a.geojson", features, DETECTED)
    result = qpcell.evaluate(calibrated, truth)
    assert (result.recall, result.cost.pairs, result.cost.unit) == (0.5, 4.5**2, "µm²")
    assert qpcell.evaluate(calibrated, truth, pixel_size_um=0.25).recall == 1
    assert qpcell.evaluate(calibrated, truth, max_distance_um=4).recall == 0
    with pytest.raises(UsageError, match="no pixel size"):
        qpcell.evaluate(collection(*features), truth, max_distance_um=4)


@pytest.mark.parametrize(("spacing", "limit"), [(14, 7), (40, 20), (500, 30)])
def test_with_no_pixel_size_the_limit_follows_the_spacing(spacing, limit):
    truth = np.indices((5, 5)).reshape(2, -1).T * float(spacing)
    image = qpcell.evaluate(truth, truth).to_dict()["images"][0]
    assert (image["max_distance"], image["unit"]) == (limit, "px")


def test_counting_tool_points_in_a_region_are_scored_there_only():
    counted = feature(shapely.MultiPoint([(10, 10), (50, 10), (90, 10)]), "annotation")
    truth = collection(feature(shapely.box(0, 0, 100, 100), "annotation"), counted)
    result = qpcell.evaluate([(10, 10), (50, 10), (50, 80), (500, 500)], truth)
    assert (result.counts, result.images[0].outside_regions) == (Counts(2, 1, 1), 1)


def test_regions_that_do_not_hold_the_marks_are_neither_nuclei_nor_limits():
    nuclei = [feature(square(x, 0), "annotation") for x in (0, 300, 600)]
    truth = collection(feature(square(0, 0, 200), "annotation"), *nuclei)
    assert qpcell.evaluate(collection(*nuclei), truth).counts.hits == 3
    assert qpcell.evaluate(collection(*nuclei), truth).f1 == 1
    assert qpcell.evaluate(collection(*nuclei), truth, regions=square(450, 0, 400)).counts.truth == 2


@pytest.fixture
def folders(tmp_path):
    rng = np.random.default_rng(1)
    for name, count, found in (("a", 10, 10), ("b.1", 20, 10), ("empty", 0, 0)):
        xy = scattered(count, rng)
        write_csv(tmp_path / "truth" / f"{name}.csv", "x,y", xy)
        write_geojson(tmp_path / "found" / f"{name}.svs.geojson", [feature(square(*at)) for at in xy[:found]], DETECTED)
    write_csv(tmp_path / "found" / "summary.csv", "slide,cells", [("a", 10)])
    (tmp_path / "found" / "a.json").write_text("{}")
    return tmp_path / "found", tmp_path / "truth"


def test_folders_are_paired_by_name_and_pooled(folders):
    done = run_qpcell("evaluate", *folders, "--json")
    result = json.loads(done.stdout)
    assert (result["f1"], result["precision"], result["recall"]) == pytest.approx((0.8, 1, 2 / 3))
    assert (result["count_error"], result["mean_per_image"]["absolute_count_error_percent"]) == (-10, 25)
    assert {each["name"]: each["recall"] for each in result["images"]} == {"a": 1, "b.1": 0.5, "empty": None}
    assert result == qpcell.evaluate(*folders).to_dict()
    assert "0.800" in run_qpcell("evaluate", *folders).stdout


def test_one_file_finds_its_partner_in_a_folder(folders):
    assert qpcell.evaluate(folders[0] / "b.1.svs.geojson", folders[1]).recall == 0.5


@pytest.mark.parametrize("missing", ["found/b.1.svs.geojson", "truth/b.1.csv"])
def test_a_missing_partner_is_never_dropped_unasked(folders, tmp_path, missing):
    (tmp_path / missing).unlink()
    done = run_qpcell("evaluate", *folders)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert 'no file for "b.1"' in done.stderr
    result = qpcell.evaluate(*folders, skip_unpaired=True)
    assert (result.f1, result.unpaired) == (1, ("b.1",))


def test_a_table_of_several_images_is_split_by_image(tmp_path, caplog):
    predicted = write_csv(tmp_path / "found.csv", "image,x,y", [("007.tif", 0, 0), ("7.tif", 50, 50)])
    truth = write_csv(tmp_path / "truth.csv", "Image;x;y", [["007;0,5;0"], ["7;0;0"], ["8;50;50"]])
    assert qpcell.evaluate(predicted, truth).counts == Counts(1, 1, 2)
    assert 'no rows for "8"' in caplog.text
    with pytest.raises(InputError, match="No image has the same name"):
        qpcell.evaluate(predicted, write_csv(tmp_path / "other.csv", "image,x,y", [("p", 0, 0), ("q", 0, 0)]))


def test_images_of_one_name_in_different_folders_are_not_merged(tmp_path):
    table = write_csv(tmp_path / "a.csv", "image,x,y", [("one/a.tif", 0, 0), ("two/a.tif", 0, 0)])
    with pytest.raises(InputError, match="one image or several"):
        qpcell.evaluate(table, table)


def test_several_raters_are_not_taken_for_one(tmp_path):
    with pytest.raises(InputError, match="2 raters"):
        qpcell.evaluate([(0, 0)], write_csv(tmp_path / "a.csv", "rater,x,y", [("A", 0, 0), ("B", 0, 0)]))


def test_images_are_not_scored_by_different_rules():
    outlines = collection(feature(square(0, 0)))
    sides = {"a": outlines, "b": outlines}, {"a": outlines, "b": [(0, 0)]}
    with pytest.raises(InputError, match="different rules"):
        qpcell.evaluate(*sides)
    result = qpcell.evaluate(*sides, matching="optimal")
    assert result.f1 == 1
    assert math.isnan(result.pq)


def test_review_files_replace_neither_inputs_nor_other_results(folders, tmp_path):
    other = write_geojson(tmp_path / "other" / "a.geojson", [], DETECTED)
    for review in (folders[0], other.parent):
        with pytest.raises(OutputError):
            qpcell.evaluate(*folders, review=review)
    for _ in range(2):
        qpcell.evaluate(*folders, review=tmp_path / "review")
    assert sorted(path.stem for path in (tmp_path / "review").iterdir()) == ["a", "b.1", "empty"]


@pytest.mark.parametrize(
    "options",
    [
        {"min_iou": 0},
        {"max_distance_px": -1},
        {"max_distance_px": math.nan},
        {"max_distance_px": 1, "max_distance_um": 1},
        {"pixel_size_um": 0},
        {"matching": "best"},
    ],
)
def test_wrong_options_are_usage_errors(options):
    with pytest.raises(UsageError):
        qpcell.evaluate([(0, 0)], [(0, 0)], **options)


def test_regions_stay_regions_with_fewer_points_than_regions():
    fields = [feature(square(x, 0, 100), "annotation") for x in (0, 300, 600)]
    truth = collection(*fields, feature(shapely.MultiPoint([(10, 10), (310, 10)]), "annotation"))
    assert qpcell.evaluate([(10, 10), (600, 0), (900, 0)], truth).counts == Counts(1, 1, 1)


def test_a_few_points_beside_drawn_nuclei_leave_them_nuclei():
    nuclei = [feature(square(x, 0), "annotation") for x in range(0, 300, 30)]
    truth = collection(*nuclei, feature(square(0, 0, 900), "annotation"), feature(shapely.Point(0, 99), "annotation"))
    assert qpcell.evaluate([(x, 0) for x in range(0, 300, 30)], truth).counts == Counts(10, 0, 1)


def test_a_field_with_no_marks_has_no_misses_but_large_structures_can_be_scored():
    truth = collection(feature(square(0, 0, 500), "annotation"))
    assert qpcell.evaluate([(1, 1), (900, 0)], truth).counts == Counts(0, 1, 0)
    assert qpcell.evaluate(collection(feature(square(5, 0, 480), "annotation")), truth).f1 == 1


@pytest.mark.parametrize("first_column", ["Image", "Parent"])
def test_qupaths_measurement_export_in_micrometres_serves_as_truth(tmp_path, first_column):
    xy = scattered(9, np.random.default_rng(0))
    header = f"{first_column},Centroid X µm,Centroid Y µm"
    truth = write_csv(tmp_path / "a.csv", header, [("a.tif", x / 4, y / 2) for x, y in xy])
    slide = tmp_path / "a.ome.tif"
    tifffile.imwrite(slide, np.zeros((200, 200), np.uint8), metadata={"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5})
    detected = write_geojson(
        tmp_path / "a.geojson", [feature(square(*at)) for at in xy], {"slide": {"pixel_size_xy_um": [0.25, 0.5]}}
    )
    assert qpcell.evaluate(xy, truth, slides=slide, max_distance_um=0.1).f1 == 1
    assert qpcell.evaluate(detected, truth, max_distance_px=0.1).f1 == 1
    assert qpcell.evaluate(xy * (0.5, 1), truth, pixel_size_um=0.5, max_distance_px=0.1).f1 == 1
    with pytest.raises(InputError, match="needs a pixel size"):
        qpcell.evaluate(xy, truth)


@pytest.mark.parametrize("side", [12, 60])
def test_nothing_in_an_ignored_area_is_scored_nor_in_a_consensus_made_with_it(side):
    nuclei = [feature(square(x, 0), "annotation") for x in (0, 100, 200)]
    truth = collection(*nuclei, feature(square(500, 0, side), "annotation", "Ignore*"))
    found = [(0, 0), (100, 0), (200, 0), (500, 0), (900, 0)]
    assert qpcell.evaluate(found, truth).counts == Counts(3, 1, 0)
    [fused] = qpcell.consensus([truth, collection(*nuclei)]).points.values()
    assert qpcell.evaluate(found, fused).counts == Counts(3, 1, 0)


@pytest.mark.parametrize("lacking", ["ours", "theirs"])
def test_a_missing_partner_is_noticed_in_folders_of_one_name(tmp_path, lacking):
    folders = [tmp_path / side / "export" for side in ("ours", "theirs")]
    for folder in folders:
        for image in "a" if folder.parent.name == lacking else "ab":
            write_csv(folder / f"{image}.csv", "x,y", [(0, 0)])
    with pytest.raises(InputError, match=rf'export \({1 + (lacking == "theirs")}\) has no file for "b"'):
        qpcell.evaluate(*folders)
    result = qpcell.evaluate(*folders, skip_unpaired=True)
    assert (result.f1, result.unpaired) == (1, ("b",))


def test_an_ignored_area_stays_out_when_regions_are_given():
    nuclei = [feature(square(x, 0), "annotation") for x in (0, 100, 200)]
    truth = collection(*nuclei, feature(square(500, 0, 60), "annotation", "Ignore*"))
    found, regions = [(0, 0), (100, 0), (200, 0), (500, 0), (900, 0)], shapely.box(50, -50, 600, 50)
    assert qpcell.evaluate(found, truth, regions=regions).counts == Counts(2, 0, 0)
    assert qpcell.compare([], truth, detections=[found], regions=regions).detectors[0].f1.value == 1
    assert qpcell.consensus([truth], detections=[found], regions=regions).contributors[1].counts == Counts(2, 0, 0)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_points_may_come_in_any_sequence(form):
    assert qpcell.evaluate(form([(0, 0), (50, 0)]), [(0, 0)]).counts == Counts(1, 1, 0)
