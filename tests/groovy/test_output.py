"""What qpcell writes, put through the JTS calls with which QuPath 0.6 and later accept or refuse a polygon."""

import csv

import numpy as np
import pytest
import shapely
import tifffile
from skimage.data import immunohistochemistry

import qpcell
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable, ObjectType
from tests.groovy.features import collection, feature, write
from tests.groovy.runner import image

SIDE_PX = 500_000
SLIDE = {"width": SIDE_PX + 100, "height": SIDE_PX + 100}
REFUSED = "QuPath refuses feature"


def notched(x):
    """A notch stops 0.005 px short of the far edge. Where float32 has steps of 1/32 px, it goes through."""
    return shapely.Polygon([(x - 10, 0), (x + 0.01, 0), (x + 0.04, 10), (x - 10, 10), (x + 0.02, 5)])


def awkward_polygons(count):
    random = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])

    def holed():
        hole = shapely.box(-2, -2, 5 + random.normal(0, 0.02), 2)
        return shapely.Polygon(shapely.box(-5, -5, 5, 5).exterior, [hole.exterior])

    makers = [
        lambda: shapely.Polygon(rays * random.choice([0.01, 0.03, 9], (32, 1))),  # spikes
        lambda: shapely.Polygon(rays * random.uniform(0, 0.2, (32, 1))),  # specks
        lambda: shapely.Polygon(rays * random.uniform(4, 9, (32, 1)) * [1, 0.004]),  # slivers
        lambda: shapely.Polygon(random.uniform(-9, 9, (8, 2))),  # tangles
        lambda: shapely.MultiPolygon([shapely.box(-5, 0, 0, 5), shapely.box(random.normal(0, 0.02), 1, 5, 4)]),
        lambda: notched(0),
        holed,
    ]
    shapes = []
    for index in range(count):
        turn = random.uniform(0, 2 * np.pi) if index % 2 else 0
        rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        centre = random.choice([500, 70_000, 140_000, 270_000, SIDE_PX]) - random.integers(0, 400, 2)
        shapes.append(shapely.transform(makers[index % len(makers)](), lambda xy, r=rotation, c=centre: xy @ r + c))
    return np.array(shapes)


def write_cells(path, outlines, nuclei, **slide):
    nucleus = Geometries.from_shapely(nuclei)
    table = ObjectTable.of(Geometries.from_shapely(outlines), object_type=ObjectType.CELL, nucleus=nucleus)
    return qpcell.Objects.of(table, collection([], **SLIDE, **slide)["qpcell"]).write(path)


def test_the_check_refuses_a_polygon_that_is_valid_only_as_doubles(run_import, tmp_path):
    def error_at(x):
        assert notched(x).is_valid
        return run_import(write(tmp_path / "raw.geojson", [feature("a", notched(x))]), on=image(**SLIDE)).error

    assert error_at(100) is None
    assert REFUSED in error_at(300_000)


def test_the_check_refuses_what_qupath_refused(run_import, data):
    with (data / "qupath" / "accept-reject.csv").open(encoding="utf-8") as file:
        verdicts = {row["file"]: row["verdict"] for row in csv.DictReader(file)}
    shapes = [name for name in verdicts if name.startswith(("bowtie", "hole", "multipolygon", "valid-", "invalid-"))]
    assert {verdicts[name] for name in shapes} == {"accept", "reject"}
    for name in shapes:
        error = run_import(data / "qupath" / "cases" / name, "any-image").error
        assert (REFUSED in (error or "")) == (verdicts[name] == "reject"), name


def test_the_check_refuses_the_awkward_polygons_as_they_are(run_import, tmp_path):
    shapes = awkward_polygons(200)
    raw = write(tmp_path / "raw.geojson", [feature(index, shape) for index, shape in enumerate(shapes)])
    assert REFUSED in run_import(raw, on=image(**SLIDE)).error


def test_awkward_polygons_import_once_qpcell_has_written_them(run_import, tmp_path):
    shapes = awkward_polygons(2800)
    result = run_import(write_cells(tmp_path / "cells.geojson", shapes, shapes[::-1]), on=image(**SLIDE))
    assert (result.error, len(result.objects)) == (None, len(shapes))
    solid = shapely.area(shapely.make_valid(shapes)) > 20
    corners = np.array([found.box[:2] for found in result.objects])
    assert np.median(np.abs(corners - shapely.bounds(shapes)[:, :2])[solid]) < 0.02


def test_outlines_valid_near_the_origin_import_far_out_in_an_uncropped_frame(run_import, tmp_path):
    shapes = np.append(awkward_polygons(700), notched(100))
    path = write_cells(tmp_path / "cells.geojson", shapes, shapes, origin_px=[300_000, 0])
    result = run_import(path, on=image(width=900_000, height=900_000, args=["--no-crop"]))
    assert (result.error, len(result.objects)) == (None, len(shapes))
    assert result.objects[-1].box[0] == 300_090


@pytest.mark.parametrize("name", ["cells.geojson", "cells.geojson.gz"])
def test_detected_cells_import_on_their_slide_and_on_no_other(run_import, tmp_path, name):
    slide = tmp_path / "colon 1.2.ome.tif"
    tifffile.imwrite(slide, immunohistochemistry()[:400], metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    cells = qpcell.detect(slide)
    path = cells.write(tmp_path / name)
    written = cells.__geo_interface__["features"]
    assert len(written) > 50

    result = run_import(path, on=image("colon%201.2.ome.tif", 512, 400))
    assert (result.error, [found.id for found in result.objects]) == (None, [each["id"] for each in written])
    assert {found.measurements for found in result.objects} == {len(written[0]["properties"]["measurements"])}
    corners = [found.nucleus_box[:2] for found in result.objects]
    assert np.allclose(corners, shapely.bounds(cells.to_shapely(nucleus=True))[:, :2], atol=0.011)

    assert "another image" in run_import(path, on=image("colon%201.3.ome.tif", 512, 400)).error
