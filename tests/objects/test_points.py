import numpy as np
import pytest
import shapely

from qpcell.errors import InputError
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import read_objects
from qpcell.objects.table import ABSENT, Extras, ObjectTable, ObjectType, is_absent
from qpcell.slides.opening import open_slide

PLAIN = "x,y,class\n1234.5,20,Tumör\n3,0.125,\n"


@pytest.fixture
def read(tmp_path):
    def read(text, slide=None, encoding="utf-8"):
        (tmp_path / "é.csv").write_bytes(text.encode(encoding))
        return read_objects(tmp_path / "é.csv", slide=slide).table()

    return read


def slide(pixel_size_um=None):
    return open_slide(np.zeros((9, 9), np.uint8), pixel_size_um=pixel_size_um)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", " , "),
        "sep=;\nX;Y;Class\n1234,5;20;Tumör\n3;0,125\n",
        "X;Y;Class\n1.234,5;20;Tumör\n3;0,125\n",
        "X;Y;Class\n1\u00a0234,5;20;Tumör\n3;1,25E-01\n",
        'x,y,class\n"1,234.5",20,"Tumör"\n3,.125,Unclassified\n',
        'x,y,class\n"1234,5",20,Tumör\n3,"0,125",\n',
        'Marks by "A, B",,,\n\n,,,\n,CLASS,Y (px),X (px),,\n,Tumör,20,1234.5,,\n,,,\n\n,,0.125,3\n\n',
        "x,y,class\n1234.5,20,Tumör\nx,y,class\n3,0.125,",
        "Centroid X µm,Centroid Y µm,Centroid X px,Centroid Y px,Classification\n1,1,1234.5,20,Tumör\n1,1,3,0.125,\n",
        'x,y,"Class\nname"\n1234.5,20,Tumör\n3,0.125,\n',
        "index,axis-0,axis-1,class\n0,20,1234.5,Tumör\n1,0.125,3,\n",
    ],
)
def test_every_saving_gives_the_same_points(read, text):
    table = read(text)
    assert table.geometry.xy.tolist() == [[1234.5, 20], [3, 0.125]]
    assert table.class_names().tolist() == ["Tumör", None]
    assert set(table.types) == {ObjectType.DETECTION}
    assert not table.measurements


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x,y\n1.234,2", 1.234),
        ("x\ty\n1.234\t2", 1.234),
        ("x;y\n1,234;2", 1.234),
        ("x;y\n1.234;2,5", 1234),
        ("x;y\n1.234;2.5", 1.234),
        ('x,y\n"1,234",2.5', 1234),
    ],
)
def test_other_cells_settle_what_a_mark_before_three_digits_means(read, text, x):
    assert read(text).geometry.xy[0, 0] == x


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n1.234;2", r'line 2, column "x": .1\.234. may mean 1\.234 or 1234'),
        ('x,y\n"1,234",2', "may mean"),
        ("x,y\n1,5,2,5", "line 2: the row has 4 cells"),
        ("Title\nx,y\n1,2\n\nTotal,2", "line 5.*'Total' is not a number"),
        ("x,y\n1,", "an empty cell"),
        ("x,y\n1,inf", "not a number"),
        ("x;y\n1\x002;1,5", "not a number"),
        ("x,y\n1_0,1", "not a number"),
        ("x,y\n1e300,1", "not a position"),
        ('x,y,class\n1,2,"a\n3,4,b\n', "quote"),
        ("1,2\n3,4", 'columns named "x" and "y"'),
        ("", "no header row"),
        ("x,y,X\n1,2,3", "more than one column"),
        ("Centroid X µm,Centroid Y µm\n1,2", "needs a pixel size"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(PLAIN, encoding="cp1252")


def test_a_header_alone_is_no_points(read):
    assert len(read("x,y\n")) == 0


@pytest.mark.parametrize("micro", ["µ", "\u03bc", "u"])
def test_qupath_measurements(read, micro):
    table = read(
        f"Image\tObject ID\tObject type\tName\tClassification\tParent\tROI\tCentroid X {micro}m\tCentroid Y {micro}m"
        "\tNucleus: Area\tNote\n"
        "a.svs\t00000000-0000-4000-8000-000000000007\tCell\t'=A1\tTumor: Positive\t1\tPolygon\t10\t10\t31.5\t3\n"
        "a.svs\t\tAnnotation\t\t\tRoot\tPolygon\t1\t2\t\tunsure\n"
        "a.svs\t\tCell\t\t\tRoot\tPolygon\t1\t2\tNaN\t\n",
        slide((0.5, 0.25)),
    )
    assert table.geometry.xy[0].tolist() == [20, 40]
    assert table.types.tolist() == [ObjectType.DETECTION, ObjectType.ANNOTATION, ObjectType.DETECTION]
    assert (table.ids[0, -1], table.extra("name")[0], table.classes[0].names) == (7, "=A1", ("Tumor", "Positive"))
    assert list(table.measurements) == ["Nucleus: Area"]
    area = table.measurements["Nucleus: Area"]
    assert (area[0], is_absent(area).tolist(), np.isnan(area[2])) == (31.5, [False, True, False], True)


def test_a_slide_takes_its_own_rows_from_a_table_of_several(read):
    assert read("image,x,y\nother.svs,1,1\nARRAY.svs,2,2\n", slide()).geometry.xy.tolist() == [[2, 2]]
    with pytest.raises(InputError, match="none is named array"):
        read("image,x,y\na,1,1\nb,2,2\n", slide())


def test_a_long_file_streams_in_order(tmp_path):
    (tmp_path / "a.tsv").write_text("x\ty\n" + "".join(f"{row},5\t1\n" for row in range(120_000)))
    tables = list(read_objects(tmp_path / "a.tsv").batches())
    assert len(tables) > 1
    assert np.array_equal(np.concatenate([table.geometry.xy[:, 0] for table in tables]), np.arange(120_000) + 0.5)


def test_a_label_column_is_a_class_unless_it_numbers_the_rows(read):
    numbered = read("label,centroid-0,centroid-1\n1,5,6\n2,5,6\n3,5,6\n4,5,6")
    assert (numbered.classes, numbered.geometry.xy[0].tolist()) == ((), [6, 5])
    assert read("label,x,y\n0,5,6\n1,5,6\n1,5,6\n0,5,6").class_names().tolist() == ["0", "1", "1", "0"]


def test_a_written_table_reads_back(tmp_path):
    table = ObjectTable.of(
        Geometries.from_shapely([shapely.box(0, 0, 3, 4), None]),
        object_type=[ObjectType.ANNOTATION, ObjectType.DETECTION],
        ids=[[1] * 16, [2] * 16],
        parents=[[0] * 16, [1] * 16],
        classes=[Classification.named("=Tumor: 1+")],
        class_codes=[0, -1],
        regions=['a, "b"'],
        region_codes=[-1, 0],
        plane=(-1, 2, 3),
        measurements={"z": [1.234, ABSENT], "Name": [np.nan, 2], "-Label": [-np.inf, 1e-9]},
        extras=[Extras(name="@two\nlines"), None],
    )
    objects = read_objects(Objects.of(table, {"slide": {"name": "é 1"}}).write(tmp_path / "a.csv"))
    assert objects.to_shapely().tolist() == [shapely.Point(1.5, 2), None]
    assert objects.slide_name == "é 1"
    written, back = table.to_arrays(), objects.table().to_arrays()
    for column in written:
        assert column.startswith("geometry") or written[column].tobytes() == back[column].tobytes(), column
