import csv
import re
import zipfile

import numpy as np
import pytest
import roifile
import shapely
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from qpcell.errors import InputError
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import read_objects
from qpcell.objects.table import Extras, ObjectTable, ObjectType

SQUARE = np.array([(0, 0), (10, 0), (10, 10), (0, 10)])
BOUNDS = {"left": -4, "top": 2, "right": 36, "bottom": 22}


def through(xy, **fields):
    roi = ImagejRoi.frompoints(xy, name="a")
    vars(roi).update(fields)
    return roi


def composite(*path):
    return ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(path), multi_coordinates=np.array(path, np.float32))


def box_path(low, high):
    return 0, low, low, 1, high, low, 1, high, high, 1, low, high, 4


@pytest.fixture
def read(tmp_path):
    def read(roi):
        roi.tofile(tmp_path / "a.roi")
        return read_objects(tmp_path / "a.roi")

    return read


@pytest.mark.parametrize(
    ("roi", "bounds", "area"),
    [
        (ImagejRoi(roitype=ROI_TYPE.RECT, **BOUNDS), (-4, 2, 36, 22), 800),
        (ImagejRoi(roitype=ROI_TYPE.OVAL, **BOUNDS), (-4, 2, 36, 22), np.pi * 200),
        (ImagejRoi(roitype=ROI_TYPE.RECT, rounded_rect_arc_size=10, **BOUNDS), (-4, 2, 36, 22), 700 + np.pi * 25),
        (ImagejRoi(roitype=ROI_TYPE.RECT, rounded_rect_arc_size=99, **BOUNDS), (-4, 2, 36, 22), np.pi * 200),
        (
            ImagejRoi(roitype=ROI_TYPE.OVAL, options=ROI_OPTIONS.SUB_PIXEL_RESOLUTION, xd=0.5, widthd=3, heightd=1),
            (0.5, 0, 3.5, 1),
            np.pi * 0.75,
        ),
        (through(SQUARE + 40_000), (40_000, 40_000, 40_010, 40_010), 100),
        (through(SQUARE + 100_000.25), (100_000.25, 100_000.25, 100_010.25, 100_010.25), 100),
        (through(SQUARE, roitype=ROI_TYPE.FREELINE), (0, 0, 10, 10), 0),
        (composite(*box_path(2, 8), *box_path(0, 10), *box_path(4, 6)), (0, 0, 10, 10), 100 - 36 + 4),
        # A parabola's segment is two thirds of its bounding box.
        (composite(0, 0, 0, 2, 5, 12, 10, 0, 4), (0, 0, 10, 6), 40),
        (composite(0, 0, 0, 3, 0, 8, 10, 8, 10, 0, 4), (0, 0, 10, 6), 48),
        # A periodic cubic spline through a square's corners passes 3/16 of a side outside each side.
        (through(SQUARE, options=ROI_OPTIONS.SPLINE_FIT), (-1.875, -1.875, 11.875, 11.875), 152.5),
    ],
)
def test_shapes(read, roi, bounds, area):
    (shape,) = read(roi).to_shapely()
    assert shape.is_valid
    assert shape.bounds == pytest.approx(bounds, abs=1e-6)
    assert shape.area == pytest.approx(area, rel=5e-3)


@pytest.mark.parametrize(
    ("fields", "plane"),
    [({}, [-1, 0, 0]), ({"position": 5}, [-1, 4, 0]), ({"c_position": 2, "t_position": 3, "position": 9}, [1, 0, 2])],
)
def test_stack_positions_count_from_zero(read, fields, plane):
    assert read(through(SQUARE, **fields)).table().planes.tolist() == [plane]


def test_counters_of_the_multi_point_tool_are_classes(read):
    counters = {"counters": np.array([0, 1, 1, 1]), "counter_positions": np.array([0, 0, 0, 3])}
    table = read(through(SQUARE, roitype=ROI_TYPE.POINT, **counters)).table()
    assert table.class_names().tolist() == ["Counter 0", "Counter 1", "Counter 1"]
    assert np.diff(table.geometry.vertex_offsets).tolist() == [1, 2, 1]
    assert table.planes[:, 1].tolist() == [0, 0, 2]


def test_a_set_zipped_on_a_mac(tmp_path):
    with zipfile.ZipFile(tmp_path / "Set.ZIP", "w") as archive:
        archive.writestr("rois/Région.ROI", through(SQUARE, name="", group=2).tobytes())
        archive.writestr("__MACOSX/rois/._Région.ROI", b"\0\5\x16\7")
        archive.writestr("rois/.DS_Store", b"")
    table = read_objects(tmp_path / "Set.ZIP").table()
    assert (table.extra("name").tolist(), table.class_names().tolist()) == (["Région"], ["Group 2"])


def test_a_damaged_member_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cut.roi", through(SQUARE).tobytes()[:70])
    with pytest.raises(InputError, match=r"cut\.roi"):
        read_objects(tmp_path / "a.zip").table()


def test_a_set_that_claims_to_unpack_past_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "abc":
            archive.writestr(f"{name}.roi", b"Iout")
            archive.getinfo(f"{name}.roi").file_size = 200 << 20
    with pytest.raises(InputError, match="limit"):
        read_objects(tmp_path / "a.zip").table()


def test_a_written_set_reads_back(tmp_path):
    turn = np.linspace(0, 2 * np.pi, 70_000, endpoint=False)
    shapes = [
        shapely.box(100_000.25, 70_000, 100_010, 70_020.5),
        shapely.box(0, 0, 10, 10) - shapely.box(2, 2, 4, 4) | shapely.box(20, 0, 30, 10),
        shapely.LineString(SQUARE),
        shapely.MultiPoint(SQUARE),
        shapely.Point(-3, 4.5),
        shapely.Polygon(np.column_stack([np.cos(turn), np.sin(turn)]).__mul__(50_000).round()),
    ]
    table = ObjectTable.of(
        Geometries.from_shapely(shapes),
        object_type=[ObjectType.DETECTION, 0, 0, 0, 0, 0],
        classes=[Classification.named("Tumör: Positive", (1, 2, 3))],
        class_codes=[0, 0, -1, -1, -1, -1],
        plane=[(-1, 2, 1)] + [(-1, 0, 0)] * 5,
        extras=[Extras(name="../é")] * 2 + [None] * 4,
    )
    path = Objects.of(table).write(tmp_path / "RoiSet.zip")
    back = read_objects(path).table()
    assert shapely.equals(back.geometry.to_shapely(), shapes).all()
    assert back.classes == table.classes
    for column in "class_codes", "types", "planes":
        assert np.array_equal(getattr(back, column), getattr(table, column))
    assert back.extra("name")[:2].tolist() == ["../é"] * 2

    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["1-_.roi", "2-_.roi", "3.roi", "4.roi", "5.roi", "6.roi"]
    rois = roifile.roiread(path)
    assert [roi.roitype.name for roi in rois] == ["POLYGON", "RECT", "POLYLINE", "POINT", "POINT", "RECT"]
    assert (rois[0].z_position, rois[0].t_position, len(rois[1].coordinates(multi=True))) == (3, 2, 3)


def test_every_sample_in_the_manifest(data):
    with (data / "formats" / "MANIFEST.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("roi/")]
    assert rows
    kinds = {"line": "LineString", "polyline": "LineString", "point": "MultiPoint"}
    for row in rows:
        objects = read_objects(data / "formats" / row["file"])
        shapes = objects.to_shapely()
        assert len(shapes) == int(row["objects"])
        kind = row["by_geometry"].split("=")[0]
        assert all(each.geom_type.endswith(kinds.get(kind, "Polygon")) for each in shapes), row["file"]
        left, right, top, bottom = map(int, re.search(r"x (.+)\.\.(.+), y (.+)\.\.(.+)", row["details"]).groups())
        assert shapely.total_bounds(shapes) == pytest.approx([left, top, right, bottom], abs=1.01), row["file"]
        if kind == "composite":
            assert len(shapely.get_rings(shapely.get_parts(shapes))) == 2
        if "donut" in row["file"]:
            assert len(shapes[0].interiors) == 1
        if "stack position" in row["details"]:
            rois = roifile.roiread(data / "formats" / row["file"])
            assert objects.table().planes[:, 1].tolist() == [(roi.z_position or roi.position) - 1 for roi in rois]
