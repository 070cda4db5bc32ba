import csv
import gzip
import json

import pytest
import shapely

from qpcell import InputError, OutputError, read_objects
from qpcell.objects import repair, validate
from tests.objects.samples import BOWTIE, EVERYTHING, collection, feature, features_of, polygon, saved, square, uid

GOOD = feature()
SLIVER = [[0, 0], [10, 0], [10, 1], [5, 0.01], [0, 1], [0, 0]]
LINE = {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}

# A feature, and words from the reason. QuPath 0.7.0 gave each verdict.
REFUSED = [
    (feature(polygon(BOWTIE)), "self-intersection"),
    (feature(polygon(square()[:-1])), "not closed"),
    (feature(polygon(square(), square(20, 20, 2))), "hole lies outside"),
    (feature({"type": "MultiPolygon", "coordinates": [[square()], [square(5, 5)]]}), "self-intersection"),
    (feature({"type": "GeometryCollection", "geometries": [polygon(square()), LINE]}), "GeometryCollection"),
    (feature({"type": "polygon", "coordinates": [square()]}), "geometry type"),
    (feature(polygon(*square())), "nested wrongly"),
    (feature({"type": "LineString", "coordinates": [[1, 1]]}), "one vertex"),
    (feature({"coordinates": [square()]}), "has no type"),
    (feature(polygon(square(), plane={"z": -1})), "plane"),
    (feature(polygon(square(), plane={"z": 1, "level": 0})), "plane"),
    (feature(members={"nucleusGeometry": polygon(BOWTIE)}, objectType="cell"), "nucleus is invalid"),
    (feature(members={"id": None}), '"id" is null'),
    (feature(name={"en": "a"}), '"name" is not text'),
    (feature(color="#ff0000"), "colour"),
    (feature(classification={"name": "Tumor"}), "no colour"),
    (feature(classification={"name": "Tumor", "color": [1, 2]}), "colour"),
    (feature(classification=3), "neither a name"),
    (feature(classification="a::b"), "blank"),
    (feature(measurements={"a": "1,5"}), "not a number"),
    (feature(measurements=[{"name": "a", "value": None}]), "not a number"),
    (feature(childObjects=[feature(polygon(BOWTIE))]), "self-intersection"),
    (polygon(square()), "no feature around it"),
]
ACCEPTED = [
    feature(polygon([[str(x), y, 3] for x, y in square()])),
    feature(polygon([[x + 400_000, y + 400_000] for x, y in SLIVER])),
    feature(name=7, color=255, isLocked="true", metadata={"n": [1]}),
    feature(classification={"name": "a", "color": None}, measurements={"a": "1e3", "b": "-inf", "c": float("nan")}),
    feature(classification={}),
]


@pytest.mark.parametrize(("bad", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_a_refused_feature_is_named_and_repaired(tmp_path, bad, reason):
    path = saved(tmp_path, collection(GOOD, bad, GOOD))
    found = validate(path)
    assert (found.verdict, found.objects, list(found.problems[0].features)) == ("reject", 0, [2])
    assert reason in found.problems[0].fault.problem

    assert found.problems[0] in repair(path, tmp_path / "out.geojson").problems
    after = validate(tmp_path / "out.geojson")
    assert (after.verdict, after.objects, after.problems) == ("accept", 3, [])
    assert features_of(read_objects(tmp_path / "out.geojson"))[::2] == [GOOD, GOOD]


@pytest.mark.parametrize("odd", ACCEPTED)
def test_what_qupath_tolerates_is_accepted(tmp_path, odd):
    assert validate(saved(tmp_path, collection(odd))).verdict == "accept"


@pytest.mark.parametrize(
    ("name", "content", "verdict"),
    [
        ("a.geojson.gz", json.dumps(GOOD).encode(), "reject"),
        ("a.geojson", gzip.compress(json.dumps(GOOD).encode()), "reject"),
        ("a.geojson", json.dumps(GOOD).encode("utf-16"), "reject"),
        ("a.geojson", json.dumps(GOOD).encode() * 2, "reject"),
        ("a.geojson", json.dumps(collection(GOOD, None)).encode(), "reject"),
        ("a.geojson", json.dumps({"features": [GOOD]}).encode(), "empty"),
        ("a.geojson", json.dumps([{"geometry": polygon(BOWTIE)}]).encode(), "empty"),
        ("a.ndjson", json.dumps(GOOD).encode(), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_of_the_whole_file(tmp_path, name, content, verdict):
    (tmp_path / name).write_bytes(content)
    assert validate(tmp_path / name).verdict == verdict
    assert repair(tmp_path / name, tmp_path / "out.geojson").problems
    assert validate(tmp_path / "out.geojson").verdict == "accept"


def test_repair_changes_nothing_in_a_sound_file(tmp_path):
    assert repair(saved(tmp_path, EVERYTHING), tmp_path / "out.geojson").problems == []
    assert json.loads((tmp_path / "out.geojson").read_bytes()) == EVERYTHING


def test_repair_keeps_what_it_can_and_reports_what_it_leaves_out(tmp_path):
    broken = feature(polygon(BOWTIE), {"id": uid(1)}, measurements={"area": 2, "grade": "high"})
    path = saved(tmp_path, [broken, GOOD | {"geometry": None}, feature(polygon(square(side=0.001)))])
    done = repair(path, tmp_path / "out.geojson")
    assert {each.fault.repair: list(each.features) for each in done.problems}["object left out"] == [2, 3]
    [kept] = features_of(read_objects(tmp_path / "out.geojson"))
    assert shapely.geometry.shape(kept["geometry"]).area == 50
    assert kept["id"] == uid(1)
    assert kept["properties"] == {"objectType": "detection", "measurements": {"area": 2}, "metadata": {"grade": "high"}}


def test_repair_refuses_half_a_file_other_json_and_its_own_input(tmp_path):
    path = saved(tmp_path, EVERYTHING)
    with pytest.raises(OutputError):
        repair(path, path)
    for text, message in [(path.read_text("utf-8")[:-200], "cut short"), ('{"a": 1}', "Nothing in")]:
        path.write_text(text, "utf-8")
        with pytest.raises(InputError, match=message):
            repair(path, tmp_path / "out.geojson")
    assert list(tmp_path.iterdir()) == [path]


def test_all_of_qupaths_recorded_verdicts(data, tmp_path):
    with (data / "qupath" / "accept-reject.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 86
    for row in rows:
        path = data / "qupath" / "cases" / row["file"]
        found = validate(path)
        assert (found.verdict, found.objects) == (row["verdict"], int(row["objects"])), row["file"]
        if row["file"] != "truncated.geojson":
            repair(path, tmp_path / "out.geojson")
            assert validate(tmp_path / "out.geojson").verdict != "reject", row["file"]
