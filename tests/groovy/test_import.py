import json
from urllib.parse import quote

import numpy as np
import pytest
import shapely
from shapely import box

from tests.groovy import runner
from tests.groovy.features import cell, collection, feature, id_of, write
from tests.groovy.runner import image

CELLS = [cell("a", 20, 30), cell("b", 500, 400)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cells.geojson"


def ids(result):
    return [found.id for found in result.objects]


def parents(result):
    return {found.id: found.parent for found in result.objects}


def assert_refused(result, *phrases):
    assert (result.objects, result.events) == ([], 0)
    assert not result.error.startswith("crash")
    assert "\n" not in result.error
    for phrase in phrases:
        assert phrase in result.error


@pytest.mark.parametrize("name", ["cells.geojson", "my cells.geojson.gz"])
def test_imports_cells_with_nuclei_and_measurements(run_import, tmp_path, name):
    result = run_import(write(tmp_path / name, collection(CELLS)))
    first = result.objects[0]
    assert (first.box, first.nucleus_box, first.measurements) == ([15, 25, 10, 10], [16, 29, 2, 2], 1)
    assert (ids(result), result.error, result.events) == ([id_of("a"), id_of("b")], None, 1)
    assert result.printed.strip() == f"Imported 2 objects from {name}."


@pytest.mark.parametrize(
    ("document", "count"),
    [
        ({"features": CELLS, "type": "FeatureCollection"}, 2),
        (CELLS, 2),
        (CELLS[0], 1),
        ({"type": "Feature", "geometry": {}, "properties": {"objectType": "root", "childObjects": CELLS}}, 2),
        (collection([]), 0),
    ],
    ids=["collection", "array", "feature", "root", "empty"],
)
def test_takes_the_layouts_that_qupath_exports(run_import, path, document, count):
    result = run_import(write(path, document))
    assert (len(result.objects), result.error) == (count, None)


def test_takes_a_file_as_an_editor_saves_it(run_import, path):
    path.write_text(json.dumps(collection(CELLS), indent=2, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert len(run_import(path).objects) == 2
    assert_refused(run_import(path, on=image("other.svs")), "another image")  # the slide now follows the features


def test_imports_qupaths_own_cells(run_import, data):
    result = run_import(data / "qupath" / "hdab" / "watershed-cells.geojson")
    assert sum(found.nucleus_box is not None for found in result.objects) == 136


def test_streams_a_file_whose_json_would_not_fit_in_memory(run_import, path):
    # As a Gson tree, each of these numbers takes over 100 bytes.
    names = [f"Nucleus: Channel {index}: Mean" for index in range(400)]
    count = 2 * runner.HEAP_MB * 10**6 // (100 * len(names))
    measurements = dict.fromkeys(names, 0.12345)
    cells = (feature(index, box(0, 0, 9, 9), "cell", measurements=measurements) for index in range(count))
    result = run_import(write(path, collection(cells)))
    assert (result.error, ids(result)) == (None, [id_of(index) for index in range(count)])


class TestParents:
    def test_a_cell_goes_under_the_smallest_region_that_holds_its_centroid(self, run_import, path):
        ring = box(100, 100, 300, 300) - box(150, 150, 250, 250)
        regions = [
            feature("ring", ring),
            feature("tissue", box(0, 0, 400, 400)),
            feature("core", box(500, 0, 700, 200), "tmaCore"),
            feature("upper plane", box(0, 0, 50, 50), z=1),
            feature("line", shapely.LineString([(0, 20), (40, 20)])),
            feature("tile", box(10, 10, 30, 30), "tile"),
        ]
        expected = {
            (120, 120, 0): "ring",
            (300, 120, 0): "ring",  # on the edge
            (200, 200, 0): "tissue",  # in the hole
            (20, 20, 0): "tissue",
            (20, 20, 1): "upper plane",
            (600, 100, 0): "core",
            (404, 20, 0): None,  # only its side is inside
        }
        result = run_import(write(path, collection(cell(place, *place) for place in expected)), objects=regions)
        untouched = {region["id"]: None for region in regions}
        assert parents(result) == untouched | {id_of(place): name and id_of(name) for place, name in expected.items()}

    @pytest.mark.parametrize(("version", "parent"), [("0.5.1", id_of("region")), ("0.6.0", None)], ids=["v0.5", "v0.6"])
    def test_only_the_oldest_qupath_goes_by_the_nucleus(self, run_import, path, version, parent):
        write(path, collection([cell("a", 101, 50)]))
        result = run_import(path, on=image(version=version), objects=[feature("region", box(0, 0, 100, 100))])
        assert parents(result)[id_of("a")] == parent

    def test_of_two_equal_regions_the_deeper_wins(self, run_import, path):
        outer = feature("outer", box(0, 0, 99, 99), childObjects=[feature("inner", box(0, 0, 99, 99))])
        assert parents(run_import(write(path, collection(CELLS)), objects=[outer]))[id_of("a")] == id_of("inner")

    def test_regions_in_the_file_get_their_cells(self, run_import, path):
        result = run_import(write(path, collection([*CELLS, feature("region", box(0, 0, 99, 99))])))
        assert parents(result) == {id_of("region"): None, id_of("a"): id_of("region"), id_of("b"): None}

    def test_agrees_with_shapely_among_thousands_of_regions(self, run_import, path):
        random = np.random.default_rng(0)
        corners = random.integers(0, 750, (2000, 2))
        sizes = np.column_stack([np.full(2000, 16), 8 + random.permutation(2000) / 4])  # no two areas are equal
        boxes = shapely.box(*corners.T, *(corners + sizes).T)
        centres = random.integers(5, 790, (1000, 2))
        squares = shapely.box(*(centres - 5).T, *(centres + 5).T)
        result = run_import(
            write(
                path, collection(feature(f"cell {index}", shape, "detection") for index, shape in enumerate(squares))
            ),
            objects=[feature(index, shape) for index, shape in enumerate(boxes)],
        )
        found = parents(result)
        for index, centre in enumerate(shapely.points(centres)):
            around = np.flatnonzero(shapely.covers(boxes, centre))
            assert found[id_of(f"cell {index}")] == (id_of(around[sizes[around, 1].argmin()]) if len(around) else None)


class TestRunningAgain:
    @pytest.mark.parametrize("id_member", [None, {}, {"id": 7}], ids=["uuid", "no id", "number"])
    def test_adds_nothing(self, run_import, path, id_member):
        cells = CELLS if id_member is None else [{k: v for k, v in c.items() if k != "id"} | id_member for c in CELLS]
        first = run_import(write(path, collection(cells)))
        second = run_import(path, objects=None)
        assert (len(second.objects), second.objects, second.events) == (2, first.objects, 0)
        assert "2 were there already" in second.printed

    def test_keeps_a_cell_that_the_user_changed_and_tells_of_other_detections(self, run_import, path):
        result = run_import(write(path, collection(CELLS)), objects=[cell("a", 90, 90), cell("watershed", 500, 400)])
        assert [found.box[0] for found in result.objects] == [85, 495, 495]
        assert "also has 1 other detections" in result.printed


class TestWhichImage:
    @pytest.mark.parametrize(
        ("slide", "opened"),
        [
            ({}, image("slide.ome.tif", args=["--series", "0"])),
            ({}, image("SLIDE.NDPI", transform="pyramidize")),
            ({}, image("slide.ome.zarr/")),
            ({}, image("slide.zarr/OME/METADATA.ome.xml")),
            ({"name": "Biopsie é (1.2)"}, image(quote("Biopsie e\u0301 (1.2).svs"))),
            ({"name": None}, image("anything.png")),
            ({"series": 2}, image(args=["--series", "2"])),
        ],
    )
    def test_knows_the_same_image(self, run_import, path, slide, opened):
        result = run_import(write(path, collection(CELLS, **slide)), on=opened)
        assert (len(result.objects), result.error) == (2, None)

    @pytest.mark.parametrize(
        ("opened", "phrase"),
        [
            (image("other.svs"), "for 'slide' and this is 'other.svs'"),
            (image("slide2.svs"), "'slide2.svs'"),
            (image("slide.2.svs"), "'slide.2.svs'"),
            (image("slide/other.svs"), "'other.svs'"),
            (image(width=2000), "for 1000 x 800 pixels and this has 2000 x 800"),
            (image(height=799, args=["--no-crop"]), "1000 x 799"),
            (image(args=["--series", "1"]), "for series 0 and this is series 1"),
            (image(transform="rotated"), "rotated"),
        ],
    )
    def test_refuses_another_image(self, run_import, path, opened, phrase):
        assert_refused(run_import(write(path, collection(CELLS)), on=opened), "another image", phrase, "any-image")

    @pytest.mark.parametrize("stray", [cell("far", 5000, 20), cell("deep", 20, 20, z=2)])
    def test_a_file_that_names_no_slide_must_lie_on_the_image(self, run_import, path, stray):
        assert_refused(run_import(write(path, [*CELLS, stray])), "another image", "1 of its objects lie outside")

    def test_any_image_overrules(self, run_import, path):
        assert len(run_import(write(path, collection(CELLS)), "any-image", on=image("other.svs", 99)).objects) == 2

    @pytest.mark.parametrize(("confirms", "count"), [(True, 2), (False, 0)])
    def test_a_window_asks_once(self, run_import, path, confirms, count):
        result = run_import(write(path, collection(CELLS)), on=image("other.svs", 99), window={"confirms": confirms})
        (question,) = [text for kind, text in result.dialogs if kind == "question"]
        assert "another image" in question
        assert (len(result.objects), result.error) == (count, None)

    @pytest.mark.parametrize(
        ("opened", "x", "y"), [(image(), 15, 25), (image(width=90_000, height=9000, args=["--no-crop"]), 70_015, 325)]
    )
    def test_cells_follow_the_frame_of_a_slide_with_bounds(self, run_import, path, opened, x, y):
        region = feature("region", box(x, y, x + 10, y + 10))
        result = run_import(write(path, collection(CELLS[:1], origin_px=[70_000, 300])), on=opened, objects=[region])
        found = result.objects[1]
        assert (found.box, found.nucleus_box, found.parent) == ([x, y, 10, 10], [x + 1, y + 4, 2, 2], region["id"])
        assert (found.id, found.measurements) == (id_of("a"), 1)

    def test_an_uncropped_frame_moves_children_and_loses_nothing(self, run_import, path):
        spot = feature("spot", box(18, 28, 20, 30), "detection", measurements={"Area": 4})
        inner = cell("a", 20, 30)
        inner["properties"] |= {"name": "Kept", "childObjects": [spot]}
        region = feature("region", box(0, 0, 99, 99), childObjects=[inner])
        write(path, collection([region], origin_px=[700, 0]))
        result = run_import(path, on=image(width=2000, args=["--no-crop"]))
        assert {found.id: (found.parent, found.box[0], found.measurements, found.name) for found in result.objects} == {
            id_of("region"): (None, 700, 0, None),
            id_of("a"): (id_of("region"), 715, 1, "Kept"),
            id_of("spot"): (id_of("a"), 718, 1, None),
        }


class TestBadInput:
    @pytest.mark.parametrize("name", ["cells.geojson", "cells.geojson.gz"])
    def test_a_truncated_file_imports_nothing(self, run_import, tmp_path, name):
        path = write(tmp_path / name, collection(cell(index, 20, 20) for index in range(600)))
        whole = path.read_bytes()
        for size in (0, 5, 60, len(whole) // 2, len(whole) - 8, len(whole) - 2, len(whole) - 1):
            path.write_bytes(whole[:size])
            assert_refused(run_import(path), name, "cut short")

    @pytest.mark.parametrize(
        ("text", "phrase"),
        [
            ("x,y\n1,2\n", "not GeoJSON"),
            ('{"cells": 12}', "no GeoJSON features"),
            ("\n".join(map(json.dumps, CELLS)), "more follows"),
            (json.dumps([CELLS[0], None]), "feature 2"),
            (json.dumps([CELLS[0], {"type": "Feature", "geometry": {}}]), "feature 2"),
            (json.dumps(collection(CELLS) | {"qpcell": {"format_version": 2}}), "newer qpcell"),
        ],
        ids=["table", "other json", "lines", "null", "no geometry", "newer"],
    )
    def test_names_the_cause(self, run_import, path, text, phrase):
        path.write_text(text)
        assert_refused(run_import(path), phrase)

    def test_says_what_is_missing(self, run_import, path):
        assert_refused(run_import(), "No file")
        assert_refused(run_import(path), "Cannot open")
        assert_refused(run_import(write(path, CELLS), on=None), "No image")


class TestWindow:
    def test_asks_for_the_file(self, run_import, tmp_path):
        result = run_import(window={"chooses": str(write(tmp_path / "cells.geojson.gz", collection(CELLS)))})
        assert (len(result.objects), result.dialogs) == (2, [["info", "Imported 2 objects from cells.geojson.gz."]])

    def test_cancelling_is_no_error(self, run_import):
        result = run_import(window={})
        assert (result.objects, result.error, result.dialogs) == ([], None, [])

    def test_shows_an_error(self, run_import, path):
        result = run_import(path, window={})
        assert result.dialogs == [["error", result.error]]
