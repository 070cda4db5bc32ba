"""From classed cells to scores: regions, hot spots, bands, cores and corrections."""

import json

import cv2
import numpy as np
import pytest
import shapely
from scipy import stats

import qpcell
from qpcell import InputError
from qpcell.assays import intervals
from qpcell.objects.operations.classes import classify
from tests.assays.ihc_slides import feature, save_features, share, stained
from tests.tissue import save_slide

QUPATH_NAMES = {
    "Positive %": "positive_percent",
    "H-score": "h_score",
    "Allred proportion": "allred_proportion",
    "Allred intensity": "allred_intensity",
    "Allred score": "allred_score",
}
BOX = shapely.box


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return save_slide(tmp_path_factory.mktemp("slide") / "Gewebe é.ome.tif", stained(share(20, 0.8), (400, 400))[0])


def points(xy, names):
    return [feature(shapely.Point(each), name, "detection") for each, name in zip(xy, names, strict=True)]


def test_scores_equal_qupaths_for_given_counts(data, slide):
    cases = json.loads((data / "qupath/summary/by-counts.json").read_text("utf-8"))
    for case in cases:
        names = [name for name, count in case["cells"].items() for _ in range(count)]
        result = qpcell.ihc(slide, objects=[*points([(9, 9)] * len(names), names), feature(BOX(0, 0, 200, 200))])
        prefix = "Tumor: " if "Tumor: Positive %" in case["summary"] else ""
        for theirs, ours in QUPATH_NAMES.items():
            if prefix + theirs in case["summary"]:
                assert result[ours] == pytest.approx(case["summary"][prefix + theirs]), case
        assert result["cells"] == case["summary"]["Num Tumor (base)" if prefix else "Num Detections"]
        assert result["counted"].startswith("tumour nuclei") == bool(prefix)


def test_regions_equal_qupaths(data):
    folder = data / "qupath"
    cells = classify(folder / "hdab/watershed-cells.geojson", "Nucleus: DAB OD mean", [0.2, 0.4, 0.6])
    result = qpcell.ihc(folder / "hdab/image.png", objects=cells, regions=folder / "summary/regions.geojson")
    expected = json.loads((folder / "summary/by-region.json").read_text("utf-8"))["graded"]
    assert [each["name"] for each in result["regions"]] == list(expected)
    for region in result["regions"]:
        for theirs, ours in (QUPATH_NAMES | {"Num Detections": "cells"}).items():
            value = expected[region["name"]][theirs]
            # QuPath gives an empty region an Allred score of 0, which would read as a negative result.
            assert region[ours] == (pytest.approx(value) if region["cells"] or ours == "cells" else None)
    assert (result["cells"], result["area_mm2"], result["cells_per_mm2"]) == (136, None, None)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_and_excluded_regions_against_brute_force(slide, seed):
    rng = np.random.default_rng(seed)
    xy, positive = rng.integers(0, 400, (600, 2)).tolist(), rng.random(600) < 0.3
    shapes = [BOX(*corner, *(corner + rng.integers(30, 200, 2))) for corner in rng.integers(0, 300, (8, 2))]
    kinds = ["Tumor"] * 4 + ["Stroma"] * 2 + ["Ignore*"] * 2
    result = qpcell.ihc(
        slide,
        objects=points(xy, np.where(positive, "Positive", "Negative").tolist()),
        regions=list(map(feature, shapes, kinds)),
    )
    tumour, stroma, holes = (shapely.union_all(shapes[part]) for part in np.s_[:4, 4:6, 6:])
    groups = zip(
        [result.summary, *result["classes"], *result["regions"]], [tumour, tumour, stroma, *shapes[:6]], strict=True
    )
    for scores, shape in groups:
        inside = shapely.intersects(shape, shapely.points(xy)) & ~shapely.intersects(holes, shapely.points(xy))
        assert (scores["cells"], scores["positive"]) == (inside.sum(), positive[inside].sum())
        assert scores["area_mm2"] == pytest.approx(((shape - holes) & BOX(0, 0, 400, 400)).area * 0.25e-6)


def test_the_headline_gives_the_percentage_of_all_cells(slide):
    result = qpcell.ihc(slide, objects=points([(9 * x, 9) for x in range(10)], ["Positive"] * 3 + ["Negative"] * 7))
    assert repr(result) == "<Result: DAB, all nuclei: 30.0 % (10.8 to 60.3) positive, of 10 cells>"


def test_regions_of_different_classes_are_pooled_only_on_request(slide, tmp_path):
    regions = [feature(BOX(0, 0, 200, 400), "Cortex"), feature(BOX(200, 0, 400, 400), "Medulla")]
    apart = qpcell.ihc(slide, tmp_path, regions=regions)
    assert apart["positive_percent"] is None
    assert "Medulla" in apart.headline
    pooled = qpcell.ihc(slide, regions=regions, region_class=["Cortex", "Medulla"])
    assert pooled["positive"] == sum(each["positive"] for each in apart["classes"]) > 0


def test_the_hot_spot_is_found_and_holds_what_it_says():
    blank = cv2.resize(stained(share(0, 0), (100, 100))[0], (1600, 1600), interpolation=cv2.INTER_NEAREST)
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 1600, (6000, 2))
    positive = rng.random(6000) < np.where((np.abs(xy - (1100, 500)) < 260).all(axis=1), 0.4, 0.02)
    tumour = BOX(0, 0, 1600, 1600) - BOX(1050, 450, 1150, 550)
    cells = points(xy.tolist(), np.where(positive, "Positive", "Negative").tolist())
    options = {"pixel_size_um": 0.5, "marker": "ki67", "regions": feature(tumour, "Tumor"), "objects": cells}
    result = qpcell.ihc(blank, tumour_type="neuroendocrine", **options)
    inside = shapely.intersects_xy(result.annotations.geometry.to_shapely()[0], *xy.T)
    spot = result["hot_spot"]
    assert (spot["cells"], spot["positive"]) == (inside.sum(), positive[inside].sum())
    assert 500 <= spot["cells"] < 560
    assert spot["positive_percent"] == pytest.approx(40, abs=5)
    assert result["positive_percent"] < 10
    assert result["band"] == "G3"


@pytest.mark.parametrize(
    ("positive", "cells", "region", "options", "band"),
    [
        (25, 500, "Tumor", {}, "low"),
        (26, 500, "Tumor", {}, "intermediate"),
        (150, 500, "Tumor", {}, "high"),
        (150, 500, "Glands", {"tumour_class": "Glands"}, "high"),
        (5, 500, "Tumor", {"marker": "er"}, "low positive"),
        (150, 499, "Tumor", {}, None),
        (150, 500, "Stroma", {}, None),
        (150, 500, "Tumor", {"marker": None}, None),
        (150, 500, "Tumor", {"tumour_type": None}, None),
        (150, 500, "Tumor", {"compartment": "cell"}, None),
    ],
)
def test_bands_and_what_they_need(slide, positive, cells, region, options, band):
    objects = points([(50, 50)] * cells, ["Positive"] * positive + ["Negative"] * (cells - positive))
    options = {"marker": "ki67", "tumour_type": "breast"} | options
    result = qpcell.ihc(slide, objects=objects, regions=feature(BOX(0, 0, 99, 99), region), **options)
    assert result["band"] == band
    assert (result["hot_spot"] is None) == (cells < 500)


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 7), (50, 500), (40, 40)])
def test_intervals_equal_scipys(count, total):
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert intervals.of_percentage(count, total) == pytest.approx([100 * expected.low, 100 * expected.high])
    assert stats.poisson.cdf(count, intervals.of_count(count)[1]) == pytest.approx(0.025)


def test_corrections_are_kept_and_listed(slide, tmp_path):
    tumour = feature(BOX(0, 0, 300, 400), "Tumor")
    first = qpcell.ihc(slide, tmp_path / "first", regions=tumour)
    features = json.loads(first.files[0].read_text("utf-8"))["features"]
    negatives = [each for each in features if each["properties"]["classification"]["name"] == "Negative"]
    for each in negatives[:3]:
        each["properties"]["classification"] = "3+"
    negatives[3]["properties"]["classification"] = "Stroma"
    features = [each for each in features if each not in negatives[4:6]]
    features += [
        feature(shapely.MultiPoint([(9, 9), (50, 50), (90, 9)]), "2+"),
        feature(BOX(5, 5, 15, 15), "1+"),
        tumour,
    ]
    second = qpcell.ihc(slide, tmp_path / "second", objects=save_features(tmp_path / "mine.geojson", features))
    assert second["corrections"] == {
        "kept": first["cells"] - 6,
        "changed": 4,
        "deleted": 2,
        "added": 4,
        "changed_classes": {"Negative to 3+": 3, "Negative to Stroma": 1},
    }
    assert (second["positive"], second["negative"]) == (first["positive"] + 7, first["negative"] - 6)
    assert (second["area_mm2"], second["counted"]) == (first["area_mm2"], "nuclei in the tumour regions")
    assert json.loads(second.files[-1].read_text("utf-8")) == second.summary
    with pytest.raises(qpcell.OutputError, match="overwrite the input"):
        qpcell.ihc(slide, tmp_path / "first", objects=first.files[0])


@pytest.mark.parametrize(
    ("xy", "name", "message"), [((900, 9), "Positive", "does not fit"), ((9, 9), "Tumor", "Negative")]
)
def test_objects_that_cannot_be_scored(slide, xy, name, message):
    with pytest.raises(InputError, match=message):
        qpcell.ihc(slide, objects=points([xy], [name]))


@pytest.mark.parametrize("degrees", [0, 6])
def test_the_cores_of_a_tma_are_named_with_the_missing_ones(tmp_path, degrees):
    slide = np.full((1300, 1300, 3), (246, 244, 240), np.uint8)
    disc = np.hypot(*np.mgrid[-90:90, -90:90]) < 88
    cores = [stained(share(percent, 0.8), (180, 180))[0] for percent in (0, 100)]
    missing = {"A-1", "B-3", "C-1", "C-2", "C-3", "C-4"}
    names = [f"{row}-{column}" for row in "ABCD" for column in range(1, 5)]
    for place, name in enumerate(names):
        at = (complex(place % 4, place // 4) - 1.5 - 1.5j) * 300 * np.exp(1j * np.radians(degrees)) + 560 + 560j
        kept = disc & (name not in missing) & ((name != "D-2") | (np.arange(180) < 60))
        slide[int(at.imag) :, int(at.real) :][:180, :180][kept] = cores[place % 2][kept]
    result = qpcell.ihc(slide, tmp_path, pixel_size_um=0.5, tma=True)
    assert [each["name"] for each in result["regions"]] == names
    assert {each["name"] for each in result["regions"] if each["missing"]} == missing
    for place, each in enumerate(result["regions"]):
        assert each["positive_percent"] == (None if each["missing"] else pytest.approx(100 * (place % 2), abs=10))
    again = qpcell.ihc(slide, pixel_size_um=0.5, objects=result.files[0])
    assert {row["region"]: row["cells"] for row in again.rows if row["cells"]} == {
        row["region"]: row["cells"] for row in result.rows if row["cells"]
    }


def test_a_section_is_not_a_tma(slide):
    with pytest.raises(InputError, match="no grid"):
        qpcell.ihc(slide, tma=True)


@pytest.mark.parametrize("class_name", [None, "Case"])
def test_qupaths_missing_cores_keep_their_rows(tmp_path, slide, class_name):
    cores = [
        feature(BOX(0, 0, 190, 400), class_name, "tmaCore", name="A-1", isMissing=False),
        feature(BOX(200, 0, 400, 400), None, "tmaCore", name="A-2", isMissing=True),
        feature(BOX(410, 0, 600, 400), None, "tmaCore", name="A-3", isMissing=True),
    ]
    result = qpcell.ihc(slide, tmp_path / "out", regions=save_features(tmp_path / "cores.geojson", cores))
    present, *missing = result["regions"]
    assert [(each["name"], each["missing"], each["cells"]) for each in missing] == [("A-2", True, 0), ("A-3", True, 0)]
    assert result["cells"] == present["cells"] == len(result.objects) > 50
    assert result["positive_percent"] == present["positive_percent"]
    assert "A-2 (missing)" in result.files[1].read_text("utf-8")
