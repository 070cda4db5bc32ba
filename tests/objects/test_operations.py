import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
import tifffile
from typer.testing import CliRunner

from qpcell import InputError, OutputError, UsageError, objects, read_objects
from qpcell.cli.objects import app
from tests.objects.samples import BOWTIE, EVERYTHING, PLANE, feature, features_of, polygon, saved, square, uid


def cell(name, x, classification=None, value=None, **members):
    measurements = {} if value is None else {"Area µm^2": value}
    return feature(polygon(square(x)), members, name=name, classification=classification, measurements=measurements)


CELLS = [
    cell("a", 0, "Tumor: Positive", 1),
    cell("b", 20, "Tumor", 2),
    cell("c", 40, "Stroma", 3),
    cell("d", 60, "Negative", "NaN"),
    cell("e", 80),
    feature(polygon(square(20), plane=PLANE), name="f", objectType="annotation", classification="1+"),
]
REGIONS = [
    feature(polygon(square(5, 0, 40)), objectType="annotation", classification="Tumor"),
    feature(polygon(square(40)), objectType="annotation", classification="Necrosis"),
]


def names(found):
    return "".join(found.table().extra("name"))


def test_summary():
    found = objects.summary(CELLS)
    assert found["objects"] == 6
    assert found["by_type"] == {"detection": 5, "annotation": 1}
    assert found["by_class"] == dict.fromkeys(
        ["Tumor: Positive", "Tumor", "Stroma", "Negative", "Unclassified", "1+"], 1
    )
    assert found["bounds_px"] == [0, 0, 90, 10]
    assert found["measurements"] == {"Area µm^2": {"count": 3, "mean": 2, "min": 1, "max": 3}}


@pytest.mark.parametrize(
    ("tests", "kept"),
    [
        ({"classes": "tumor"}, "ab"),
        ({"classes": ["Tumor:Positive", "Unclassified"]}, "ae"),
        ({"not_classes": "Tumor", "types": "detection"}, "cde"),
        ({"where": "area um^2 >= 2"}, "bc"),
        ({"where": ["Area µm^2 != 2", "Area µm^2<3"]}, "a"),
        ({"regions": REGIONS}, "abc"),  # a and c have their centroids on the edge, and f is in another plane
        ({"regions": REGIONS, "exclude_class": "Necrosis"}, "ab"),
        ({"regions": REGIONS, "region_class": "Necrosis"}, "c"),
        ({"regions": REGIONS, "where": "Area µm^2 > 9"}, ""),
    ],
)
def test_filter(tests, kept):
    assert names(objects.filter(CELLS, **tests)) == kept


def test_filter_counts_what_qupath_counted(data):
    folder = data / "qupath"
    regions = json.loads((folder / "summary" / "regions.geojson").read_bytes())["features"]
    counted = json.loads((folder / "summary" / "by-region.json").read_bytes())
    graded = objects.classify(folder / "hdab" / "watershed-cells.geojson", "Nucleus: DAB OD mean", [0.2, 0.4, 0.6])
    assert regions
    for region in regions:
        expected = counted["graded"][region["properties"]["name"]]
        found = objects.summary(objects.filter(graded, regions=region, types="cell"))
        assert found["objects"] == expected["Num Detections"]
        assert all(count == expected[f"Num {name}"] for name, count in found["by_class"].items())


def test_a_mistyped_measurement_writes_nothing(tmp_path):
    for result in (objects.filter(CELLS, where="Area > 1"), objects.classify(CELLS, "Area", 1)):
        with pytest.raises(InputError, match=r'nearest is "Area µm\^2"'):
            result.write(tmp_path / "a.geojson")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("thresholds", "given", "classes"),
    [
        (2, (), ["Tumor: Negative", "Tumor: Positive", "Stroma: Positive", None, None, "1+"]),
        ([1, 2, 3], (), ["Tumor: 1+", "Tumor: 2+", "Stroma: 3+", None, None, "1+"]),
        ([2, 3], (), ["Tumor: Negative", "Tumor: 1+", "Stroma: 2+", None, None, "1+"]),
        (3, ["Small", "Big"], ["Tumor: Positive: Small", "Tumor: Small", "Stroma: Big", "Negative", None, "1+"]),
    ],
)
def test_classify_can_be_repeated(thresholds, given, classes):
    once = objects.classify(CELLS, "Area µm^2", thresholds, names=given)
    assert once.table().class_names().tolist() == classes
    assert objects.classify(once, "Area µm^2", thresholds, names=given).table().class_names().tolist() == classes


def test_transform_moves_outline_and_nucleus_in_the_stated_order():
    given = feature(polygon(square(), isEllipse=True), {"nucleusGeometry": polygon(square(2, 2, 4))}, objectType="cell")
    moved = objects.transform(given, scale=(2, 3), affine=[0, -1, 100, 1, 0, 0], shift_px=(1, 2))
    assert moved.to_shapely()[0].bounds == (71, 2, 101, 22)
    assert moved.to_shapely(nucleus=True)[0].bounds == (83, 6, 95, 14)
    assert "isEllipse" not in features_of(moved)[0]["geometry"]
    assert features_of(objects.transform(given, scale=2))[0]["geometry"]["isEllipse"]
    assert features_of(objects.transform(given, to_points=True)) == [feature({"type": "Point", "coordinates": [5, 5]})]


def test_simplify_stays_within_its_distance_and_takes_every_kind():
    circle = shapely.Point(0, 0).buffer(50, quad_segs=32)
    [simple] = objects.transform(circle, simplify_px=1).to_shapely()
    assert shapely.get_num_coordinates(simple) < 40
    assert simple.hausdorff_distance(circle) <= 1
    assert len(features_of(objects.transform(EVERYTHING, simplify_px=1, to_points=True))) == len(EVERYTHING["features"])


@pytest.mark.parametrize(("keep", "kept"), [("first", "abz"), ("last", "bxz"), ("largest", "bxz"), ("all", "abxz")])
def test_merge_keeps_one_of_each_duplicate(keep, kept):
    second = [feature(polygon(square(side=11)), name="x"), cell("z", 25)]  # z overlaps b by a third
    assert names(objects.merge([CELLS[:2], second], keep=keep)) == kept


def test_merge_drops_an_object_only_for_one_that_stays():
    assert names(objects.merge([[cell("a", 0)], [cell("b", 3)], [cell("c", 6)]])) == "ac"


def test_merge_tells_apart_planes_types_and_the_classes_of_annotations():
    others = [
        feature(polygon(square(), plane=PLANE)),
        *(feature(objectType="annotation", classification=c) for c in "AB"),
    ]
    assert len(objects.merge([[feature()], others, others])) == 4
    assert features_of(objects.merge([EVERYTHING, EVERYTHING]))[:8] == EVERYTHING["features"]


def test_merge_looks_inside_a_file_only_when_it_is_alone():
    twins = [cell("a", 0), cell("b", 1)]
    assert (names(objects.merge([twins, twins])), names(objects.merge([twins]))) == ("ab", "a")


def test_merge_follows_an_id_only_where_the_objects_touch():
    merged = objects.merge([[cell("a", 0, id=uid(1))], [cell("b", 9, id=uid(1)), cell("c", 90, id=uid(1))]])
    assert names(merged) == "ac"
    assert [each["id"] == uid(1) for each in features_of(merged)] == [True, False]


def test_merge_keeps_children_with_a_parent_that_gets_a_new_id():
    family = [feature(members={"id": uid(1)}, objectType="annotation", childObjects=[feature(members={"id": uid(2)})])]
    first, second = features_of(objects.merge([family, family], keep="all"))
    assert first == family[0]
    assert second["id"] != uid(1)
    assert len(second["properties"]["childObjects"]) == 1


def test_merge_takes_one_file_without_a_list(tmp_path):
    path = saved(tmp_path, [cell("a", 0), cell("b", 1)])
    assert [names(objects.merge(source)) for source in (path, str(path), read_objects(path))] == ["a"] * 3


def test_regions_never_share_a_name(tmp_path):
    drawn = [
        feature(polygon(square(x)), objectType="annotation", name=n) for x, n in [(0, "A"), (20, "A"), (40, "A (1)")]
    ]
    rows = objects.convert(CELLS[:3], tmp_path / "a.csv", regions=drawn).to_pandas()
    assert rows["region"].tolist() == ["A (1) (1)", "A (2)", "A (1) (3)"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: objects.filter(CELLS, where="Area > 1,5"),
        lambda: objects.filter(CELLS, types="nucleus"),
        lambda: objects.filter(CELLS, exclude_class="Tumor"),
        lambda: objects.classify(CELLS, "Area µm^2", [2, 1]),
        lambda: objects.classify(CELLS, "Area µm^2", [1, 2, 3, 4]),
        lambda: objects.transform(CELLS),
        lambda: objects.transform(CELLS, scale=0),
        lambda: objects.transform(CELLS, affine=[1, 2, 3]),
        lambda: objects.merge([CELLS], min_iou=0),
        lambda: objects.convert(CELLS, "a.geojson", regions=REGIONS),
    ],
)
def test_wrong_options_are_refused_before_any_work(call):
    with pytest.raises(UsageError):
        call()


def test_the_commands_in_a_chain(tmp_path, monkeypatch):
    def run(*words, status=0):
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("slide.tif", np.repeat(np.arange(100, dtype=np.uint16)[None], 40, axis=0))
    saved(tmp_path, [feature(members={"id": uid(1)}, color="red"), cell("b", 20)], "0.geojson")
    assert f"feature 1 ({uid(1)})" in run("validate", "0.geojson", status=1)
    assert "replaced by the default" in run("repair", "0.geojson", "-o", "1.geojson")
    assert json.loads(run("validate", "1.geojson", "--json")) == {"verdict": "accept", "objects": 2, "problems": []}
    run("transform", "1.geojson", "-o", "2.geojson", "--scale", "2,1", "--shift", "10", "-0")
    run("merge", "2.geojson", "2.geojson", "-o", "3.geojson")
    run("measure", "3.geojson", "slide.tif", "-o", "4.parquet", "--stain", "fluorescence")
    [mean] = [name for name in objects.summary("4.parquet")["measurements"] if name.endswith("Mean")]
    run("classify", "4.parquet", "-o", "5.geojson", "--measurement", mean, "--threshold", "30")
    assert run("filter", "5.geojson", "-o", "6.geojson", "--class", "Positive") == "1 object -> 6.geojson\n"
    run("convert", "6.geojson", "-o", "7.csv", "--slide", "slide.tif")
    row = read_objects("7.csv").to_pandas().iloc[0]
    assert (row["slide"], row["name"], row["centroid_x_px"], row[mean]) == ("slide", "b", 60, 59.5)
    assert json.loads(run("summary", "5.geojson", "--json"))["by_class"] == {"Negative": 1, "Positive": 1}
    assert "Positive      1" in run("summary", "5.geojson")


def test_the_real_command_exits_with_1_on_a_refused_file(tmp_path):
    path = saved(tmp_path, feature(polygon(BOWTIE)))
    done = subprocess.run([sys.executable, "-m", "qpcell", "objects", "validate", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "self-intersection" in done.stdout


WRITING_COMMANDS = [
    ["repair"],
    ["convert"],
    ["filter", "--class", "Tumor"],
    ["transform", "--scale", "2"],
    ["merge"],
    ["measure", "slide.tif", "--stain", "fluorescence"],
    ["classify", "--measurement", "Area µm^2", "--threshold", "2"],
]


@pytest.mark.parametrize("words", WRITING_COMMANDS, ids=lambda words: words[0])
def test_commands_replace_their_own_output_but_not_a_persons_file(words, tmp_path, monkeypatch):
    def run(*more):
        CliRunner().invoke(
            app, [words[0], "in.geojson", *words[1:], "-o", "out.geojson", *more], catch_exceptions=False
        )

    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("slide.tif", np.repeat(np.arange(100, dtype=np.uint16)[None], 40, axis=0))
    saved(tmp_path, CELLS, "in.geojson")
    drawn = saved(tmp_path, REGIONS, "out.geojson")
    with pytest.raises(OutputError, match="did not write it"):
        run()
    assert json.loads(drawn.read_text()) == REGIONS
    run("--overwrite")
    run()
    assert "a" in names(read_objects(drawn))


@pytest.mark.parametrize("name", ["a.geojson", "a.json", "a.json.gz"])
def test_writing_spares_a_result_of_detect_and_an_edited_table(tmp_path, name):
    detected = read_objects({"type": "FeatureCollection", "qpcell": {"command": "detect"}, "features": CELLS})
    result, table = detected.write(tmp_path / name), detected.write(tmp_path / "a.csv")
    detected.write(result)
    with pytest.raises(OutputError, match="result of 'qpcell detect'"):
        objects.filter(detected, classes="Tumor").write(result)
    table.write_bytes(table.read_bytes() + b"a note\n")
    with pytest.raises(OutputError, match="edited"):
        detected.write(table)


def test_not_even_overwrite_replaces_the_slide(tmp_path):
    slide = str(tmp_path / "slide.tif")
    tifffile.imwrite(slide, np.zeros((40, 100), np.uint8))
    words = ["filter", str(saved(tmp_path, CELLS)), "--slide", slide, "-o", slide, "--overwrite"]
    with pytest.raises(OutputError, match="overwrite the input"):
        CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    "operation",
    [
        lambda file, slide: objects.filter(file, classes="Tumor", slide=slide),
        lambda file, slide: objects.transform(file, scale=2, slide=slide),
        lambda file, slide: objects.merge([file], slide=slide),
        lambda file, slide: objects.classify(file, "Area µm^2", [2], slide=slide),
        lambda file, slide: objects.measure(file, slide),
    ],
)
def test_no_operations_result_replaces_its_slide(tmp_path, operation):
    slide = tmp_path / "slide.ome.tif"
    tifffile.imwrite(slide, np.zeros((40, 100), np.uint8))
    result = operation(saved(tmp_path, CELLS), slide)
    with pytest.raises(OutputError, match="overwrite the input"):
        result.write(slide, overwrite=True)


def test_an_excluded_area_applies_to_its_own_plane_only():
    regions = [
        feature(polygon(square(0, 0, 100)), objectType="annotation"),
        feature(polygon(square(0, 0, 100), plane=PLANE), objectType="annotation"),
        feature(polygon(square(20), plane=PLANE), objectType="annotation", classification="Ignore*"),
    ]
    assert names(objects.filter(CELLS, regions=regions)) == "abcde"
