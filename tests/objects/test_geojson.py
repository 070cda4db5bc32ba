import csv
import gzip
import json
import re
import zipfile
from collections import Counter

import geojson
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from qpcell import InputError, OutputError, UsageError, read_objects
from qpcell.objects import summary
from qpcell.objects.collection import Objects
from qpcell.objects.formats.geojson import scanning
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable
from tests.objects.samples import (
    BOWTIE,
    EVERYTHING,
    cells,
    collection,
    feature,
    features_of,
    polygon,
    saved,
    square,
    uid,
)

FEATURES = EVERYTHING["features"]
TEXT = json.dumps(EVERYTHING, ensure_ascii=False)
LAYOUTS = {
    "one line": TEXT.encode(),
    "indented with CRLF and a byte-order mark": json.dumps(EVERYTHING, indent=2)
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "sorted keys": json.dumps(EVERYTHING, sort_keys=True).encode(),
    "other members": json.dumps({"a": [{"features": 1}], "features": FEATURES, "z": [{"b": {}}, {}]}).encode(),
    "array": json.dumps(FEATURES).encode(),
    "array of collections": json.dumps([collection(*FEATURES[:2]), collection(), collection(*FEATURES[2:])]).encode(),
    "lines": "\n".join(map(json.dumps, FEATURES)).encode(),
    "comma after the last": TEXT[:-2].encode() + b",\n]}",
    "UTF-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("block_bytes", [7, 2**20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_everything_back(tmp_path, monkeypatch, layout, block_bytes):
    monkeypatch.setattr(scanning, "_BLOCK_BYTES", block_bytes)
    (tmp_path / "Résumé.GeoJSON").write_bytes(LAYOUTS[layout])
    written = read_objects(tmp_path / "Résumé.GeoJSON").write(tmp_path / "out.geojson")
    assert json.loads(written.read_bytes()) == EVERYTHING


def test_a_zip_from_a_mac_gives_each_of_its_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", json.dumps(FEATURES[:3]))
        archive.writestr("__MACOSX/._a.geojson", b"\0\5")
        archive.writestr("more/b.json", json.dumps(FEATURES[3:]))
    assert features_of(read_objects(tmp_path / "a.zip")) == FEATURES


@given(st.text('{}[]",:\\ \nxµ|', max_size=12), st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=2))
def test_any_name_and_position_come_back(name, hundredths):
    point = {"type": "Point", "coordinates": [each / 100 for each in hundredths]}
    features = [feature(point, name=name, measurements={name: 1.5})] * 2
    assert features_of(read_objects(features)) == features


def test_the_file_is_the_same_however_the_rows_are_batched(tmp_path):
    table, provenance = cells(2500), {"slide": {"name": "a"}}
    whole = Objects.of(table, provenance).write(tmp_path / "a.geojson.gz").read_bytes()
    pieces = Objects(lambda: [table[:1], table[1:1], table[1:]], provenance).write(tmp_path / "b.geojson").read_bytes()
    assert gzip.decompress(whole) == pieces
    assert whole[3:8] == bytes(5)  # no name and no time
    head, *lines, tail = pieces.decode().splitlines()
    assert (head, len(lines), tail) == (
        '{"type":"FeatureCollection","qpcell":{"slide":{"name":"a"}},"features":[',
        2500,
        "]}",
    )

    back = read_objects(tmp_path / "a.geojson.gz")
    assert back.provenance == provenance
    assert len(list(back.batches())) > 1
    np.testing.assert_array_equal(back.table().nucleus.xy, table.nucleus.xy)
    np.testing.assert_array_equal(back.table().measurements["DAB"].astype(np.float32), table.measurements["DAB"])


def test_a_file_with_no_objects_keeps_its_provenance(tmp_path):
    path = Objects(list, {"command": "detect"}).write(tmp_path / "a.geojson")
    assert read_objects(path).provenance == {"command": "detect"}


def test_the_output_is_geojson_to_the_geojson_package():
    assert Objects.of(cells(5)).to_geojson().is_valid


def test_an_invalid_polygon_is_never_written(caplog):
    shapes = [shapely.Polygon(BOWTIE), shapely.Polygon(square(side=0.001))]
    written = features_of(Objects.of(ObjectTable.of(Geometries.from_shapely(shapes))))
    halves, speck = (shapely.geometry.shape(each["geometry"]) for each in written)
    assert (halves.is_valid, halves.area, speck.is_empty) == (True, 50, True)
    assert "Repaired 1 " in caplog.text
    assert "1 outline(s) enclosed no area" in caplog.text


@pytest.mark.parametrize("suffix", [".geojson", ".geojson.gz", ".csv", ".parquet"])
def test_writing_takes_one_pass_and_a_failure_leaves_nothing(tmp_path, suffix):
    once = iter([cells(2), cells(3)])
    objects = Objects(lambda: once)
    objects.write(tmp_path / f"a{suffix}")
    assert len(objects) == 5

    def failing():
        yield from [cells(10_000), cells(1)] if suffix == ".parquet" else [cells(1)]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Objects(failing).write(tmp_path / f"b{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]


def test_the_input_and_unknown_suffixes_are_refused(tmp_path):
    path = saved(tmp_path, EVERYTHING)
    with pytest.raises(OutputError, match="overwrite the input"):
        read_objects(path).write(path)
    with pytest.raises(UsageError, match=r"\.geojson"):
        read_objects(path).write(tmp_path / "a.xyz")


RED = {"name": "Tumor", "color": [200, 0, 0]}
TIDY = feature(members={"id": uid(1)}, objectType="cell", classification=RED, measurements={"a": 1.5})


@pytest.mark.parametrize(
    "properties",
    [
        {"object_type": "cell", "classification": {"name": "Tumor", "colorRGB": -3670016}},
        {"objectType": "Cell", "classification": "Tumor", "measurements": [{"name": "a", "value": "1.5"}]},
        {"objectType": "cell", "classification": json.dumps(RED), "measurements": '{"a": 1.5}', "name": None},
        {"type": "cell", "classification": {"name": "Tumor", "color": "#c80000"}},
    ],
)
def test_dialects_are_put_in_qupaths_form(properties):
    ring = [[x, y, 0] for x, y in square()[:-1]]
    given = TIDY | {"geometry": polygon(ring), "properties": {"measurements": {"a": 1.5}} | properties}
    assert features_of(read_objects(given)) == [TIDY]


def test_the_oldest_form_has_its_type_in_the_id():
    old = {"type": "Feature", "id": "PathCellObject", "geometry": polygon(square()), "properties": {}}
    assert features_of(read_objects([old, old | {"extra": 1}]))[0] == feature(objectType="cell")


def test_a_point_with_a_radius_is_a_circle():
    [circle] = read_objects(feature({"type": "Point", "coordinates": [5, 5]}, radius=10)).to_shapely()
    assert circle.area == pytest.approx(100 * np.pi, rel=1e-3)


def test_shapely_and_geojson_objects_are_read():
    shapes = np.array([shapely.box(0, 0, 2, 3), shapely.Point(1, 1)])
    assert shapely.equals(read_objects(shapes).to_shapely(), shapes).all()
    assert read_objects(geojson.Feature(geometry=geojson.Point((1, 2)))).to_shapely().tolist() == [shapely.Point(1, 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (TEXT.encode()[:-2], "cut short"),
        (TEXT.encode()[:900], "cut short"),
        (gzip.compress(TEXT.encode())[:-20], "cut short"),
        (b"\x89PNG\r\n", "not JSON"),
        (b"[1, 2]", "not GeoJSON"),
        (b'{"nuc": {"1": {}}}', "neither a feature nor a geometry"),
        (
            json.dumps([feature(), feature(polygon([[0, 0], ["x", 1]]))]).encode(),
            "feature 2 .* not two or three numbers",
        ),
        (json.dumps(feature({"type": "Point", "coordinates": 3})).encode(), "no coordinates"),
        (json.dumps(feature(name="é"), ensure_ascii=False).encode("latin-1"), "not UTF-8"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "nested more than 100"),
        (b'{"a":' + b"[" * 300 + b"]" * 300 + b"}", "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, content, message):
    (tmp_path / "bad.geojson").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        len(read_objects(tmp_path / "bad.geojson"))
    assert "bad.geojson" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_the_limits_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FEATURE_BYTES", 20_000)
    monkeypatch.setattr(scanning, "_BLOCK_BYTES", 4096)
    for filler, message in [(b" ", "more than 256 MB"), (b'{"a":"%b"},' % (b"x" * 9000), "more than 500 times")]:
        (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b'{"features":[' + filler * (10**6 // len(filler))))
        with pytest.raises(InputError, match=message):
            len(read_objects(tmp_path / "a.geojson.gz"))


def test_qupaths_own_exports_come_back_unchanged(data):
    paths = [*(data / "qupath" / "objects").glob("*.geojson"), *(data / "qupath").glob("*/watershed-cells.geojson")]
    assert len(paths) > 25
    for path in paths:
        given = json.loads(path.read_bytes())
        expected = given if isinstance(given, list) else given.get("features", [given])
        assert features_of(read_objects(path)) == expected, path.name


def test_real_files_match_their_manifest(data):
    def counts(text):
        return {name: int(count) for name, count in re.findall(r"(?:^|, )([^=,]+)=(\d+)", text)}

    with (data / "formats" / "MANIFEST.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("geojson/")]
    assert len(rows) == 22
    for row in rows:
        found = summary(data / "formats" / row["file"])
        assert found["objects"] == int(row["objects"])
        assert found["by_type"] == counts(row["by_type"].replace("unstated", "annotation"))
        assert Counter(found["by_class"]) >= Counter(counts(row["by_class"].replace("unclassified", "Unclassified")))
        if "radius" not in row["trap"]:
            assert found["by_geometry"] == counts(row["by_geometry"])
            bounds = re.search(r"x (\S+)\.\.(\S+), y (\S+)\.\.(\S+)", row["details"]).group(1, 3, 2, 4)
            assert found["bounds_px"] == pytest.approx(list(map(float, bounds)), abs=0.051)


@pytest.mark.parametrize("key", ["properties", "classification", "objectType", "measurements", "nucleusGeometry"])
def test_letter_case_in_keys_loses_nothing(tmp_path, key):
    cell = feature(
        None, {"nucleusGeometry": polygon(square())}, objectType="cell", classification="Tumor", measurements={"A": 1}
    )
    path = saved(tmp_path, cell)
    expected = features_of(read_objects(path))
    path.write_text(path.read_text().replace(key, key.upper()))
    assert features_of(read_objects(path)) == expected
