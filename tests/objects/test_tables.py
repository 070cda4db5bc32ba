import csv
from dataclasses import replace

import geopandas
import numpy as np
import pandas
import pytest
import shapely

from qpcell import InputError, read_objects
from qpcell.objects import convert
from qpcell.objects.collection import Objects
from qpcell.objects.formats import parquet
from tests.objects.samples import EVERYTHING, cells, collection, feature, features_of, polygon, saved, square, uid

RISKY = ["=1+1", "+a", "-b", "@c", "'=d", "'plain", 'a,"b"\nc', "µ;x"]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_row_carries_its_slide_and_smallest_region(tmp_path):
    cell = feature(polygon(square(2, 4)), {"id": uid(1)}, classification="Tumor: 1+", measurements={"a": 0.25})
    source = saved(tmp_path, [cell, feature(polygon(square(500)), measurements={"a": "NaN"}), feature()], "S 1.geojson")
    regions = [
        feature(polygon(square(0, 6, side)), objectType="annotation", name=name)
        for name, side in [("All", 99), ("Core", 20)]
    ]
    convert(source, tmp_path / "a.csv", regions=regions)
    assert (tmp_path / "a.csv").read_text("utf-8").splitlines() == [
        "slide,region,id,parent_id,object_type,name,class,centroid_x_px,centroid_y_px,z,t,a",
        f"S 1,Core,{uid(1)},,detection,,Tumor: 1+,7.0,9.0,0,0,0.25",
        "S 1,,,,detection,,,505.0,5.0,0,0,NaN",
        "S 1,,,,detection,,,5.0,5.0,0,0,",
    ]


def test_formulas_stay_text_and_read_back_unchanged(tmp_path):
    path = read_objects([feature(name=text, measurements={"=m": -1}) for text in RISKY]).write(tmp_path / "a.csv")
    rows = rows_of(path)
    assert [row["name"] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", "''=d", *RISKY[5:]]
    assert rows[0]["'=m"] == "-1.0"
    back = read_objects(path).table()
    assert (back.extra("name").tolist(), list(back.measurements)) == (RISKY, ["=m"])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_measurement_may_first_appear_in_a_late_batch(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 4)
    named = read_objects([feature(name='two\n"lines"\n')] * 4).table()
    late = replace(cells(2), measurements={"late": np.array([0.1, 0.2]), "DAB": np.array([1 / 3, 2])})
    path = Objects(lambda: [named, cells(4), late]).write(tmp_path / f"a{suffix}")
    frame = pandas.read_csv(path) if suffix == ".csv" else pandas.read_parquet(path)
    assert frame["name"][:4].tolist() == ['two\n"lines"\n'] * 4
    np.testing.assert_array_equal(frame["late"], [np.nan] * 8 + [0.1, 0.2])
    np.testing.assert_allclose(frame["DAB"], [*[np.nan] * 4, *cells(4).measurements["DAB"], 1 / 3, 2], rtol=1e-7)
    assert suffix != ".csv" or all(None not in row.values() for row in rows_of(path))
    assert list(tmp_path.iterdir()) == [path]


def test_parquet_loses_nothing(tmp_path):
    given = {"qpcell": {"slide": {"name": "a"}}} | EVERYTHING
    assert read_objects(read_objects(given).write(tmp_path / "a.parquet")).__geo_interface__ == given


def test_geopandas_reads_our_parquet_and_we_read_its(tmp_path):
    table = cells(5)
    frame = geopandas.read_parquet(Objects.of(table).write(tmp_path / "a.parquet"))
    assert frame.crs is None
    assert shapely.equals(frame["nucleus_geometry"].to_numpy(), table.nucleus.to_shapely()).all()
    frame.iloc[[3, 0, 4]].to_parquet(tmp_path / "b.parquet")
    assert features_of(read_objects(tmp_path / "b.parquet")) == features_of(Objects.of(table[np.array([3, 0, 4])]))


def test_an_edited_geodataframe_is_read_back():
    objects = Objects.of(cells(5))
    frame = objects.to_geopandas()
    assert features_of(read_objects(frame)) == features_of(objects)
    frame["class"] = "Stroma"
    assert read_objects(frame).table().class_names().tolist() == ["Stroma"] * 5


def test_a_frame_may_spell_a_type_in_any_case_and_its_faults_get_one_line():
    frame = Objects.of(cells(2)).to_geopandas()
    assert read_objects(frame.assign(object_type="Tile")).to_pandas()["object_type"].tolist() == ["tile"] * 2
    with pytest.raises(InputError, match='no type "nucleus"'):
        read_objects(frame.assign(object_type="nucleus"))
    with pytest.raises(InputError, match="column class"):
        read_objects(frame.assign(**{"class": ["Tumor", 1]}))


def test_qupaths_geojson_keeps_its_properties_when_geopandas_saves_it_as_parquet(tmp_path):
    tumour, derived = {"name": "Tumor", "color": [1, 2, 3]}, {"names": ["A", "B"], "color": [4, 5, 6]}
    given = [
        feature(members={"id": uid(1)}, objectType="cell", classification=tumour, measurements={"a": 0.5}),
        feature(members={"id": uid(2)}, objectType="annotation", classification=derived, name="B"),
    ]
    frame = geopandas.read_file(saved(tmp_path, collection(*given)))
    frame.to_parquet(tmp_path / "a.parquet")
    assert features_of(read_objects(tmp_path / "a.parquet")) == given
    frame.assign(cluster=[7, 8], isLocked=[np.nan, 1.0]).to_parquet(tmp_path / "b.parquet")
    measurements = read_objects(tmp_path / "b.parquet").table().measurements
    assert (list(measurements), measurements["cluster"].tolist()) == (["a", "cluster"], [7, 8])


def test_joined_tables_are_not_all_given_to_the_first_slide(tmp_path):
    first, second = (
        Objects.of(cells(count), {"slide": {"name": name}}).write(tmp_path / f"{name}.csv")
        for name, count in [("A", 1500), ("B", 1)]
    )
    (tmp_path / "both.csv").write_bytes(first.read_bytes() + second.read_bytes())
    assert (read_objects(first).provenance, read_objects(tmp_path / "both.csv").provenance) == (
        {"slide": {"name": "A"}},
        {},
    )


def test_pandas_has_the_rows_of_the_csv(tmp_path):
    objects = Objects(lambda: [cells(3), read_objects(EVERYTHING).table()], {"slide": {"name": "a"}})
    frame, written = objects.to_pandas(), pandas.read_csv(objects.write(tmp_path / "a.csv"))
    assert list(frame) == list(written)
    for name in ("slide", "id", "parent_id", "name", "class"):
        assert frame[name].fillna("").tolist() == written[name].fillna("").tolist()
    pandas.testing.assert_frame_equal(frame.iloc[:, 7:], written.iloc[:, 7:], check_dtype=False)


@pytest.mark.parametrize("suffix", [".geojson", ".csv", ".parquet"])
def test_no_objects_is_a_valid_file(tmp_path, suffix):
    back = read_objects(read_objects(collection()).write(tmp_path / f"a{suffix}"))
    assert (len(back), len(back.to_pandas()), len(back.to_geopandas())) == (0, 0, 0)


def test_other_or_damaged_parquet_gets_one_line(tmp_path):
    pandas.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="no geometry column"):
        read_objects(tmp_path / "a.parquet")
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        read_objects(tmp_path / "a.parquet")
