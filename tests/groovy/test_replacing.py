"""A new result takes the place of qpcell's earlier objects, and of nothing else."""

import uuid

import numpy as np
import pytest
from shapely import Point, box

from qpcell.pipeline.ids import cell_ids, run_key
from tests.groovy.features import cell, collection, feature, id_of, write
from tests.groovy.runner import image

PLACES = [(20, 30), (40, 30), (500, 400)]
REGION = feature("region", box(0, 0, 100, 100))


def ours(made, run, x, y):
    return made | {"id": str(uuid.UUID(bytes=cell_ids(run_key(run), np.array([[x, y]], float)).tobytes()))}


def cells(run, places=PLACES, z=0):
    return [ours(cell("", x, y, z), run, x, y) for x, y in places]


def ids(objects):
    return {each["id"] if isinstance(each, dict) else each.id for each in objects}


@pytest.fixture
def load(run_import, tmp_path):
    def run(features, *args, command="detect", regions=None, z=0, objects=None, **more):
        document = collection(features, z=z)
        document["qpcell"] |= {"command": command, "settings": {"regions": regions}}
        result = run_import(write(tmp_path / "cells.geojson", document), *args, objects=objects, **more)
        assert result.error is None
        return result

    return run


def test_another_run_replaces_the_cells_and_keeps_the_users_objects(load):
    own = [REGION, cell("watershed", 20, 30), feature("point", Point(70, 70))]
    load(cells("first"), objects=own)
    second = cells("second", [(21, 30), (700, 700)])
    assert ids(load(second, command="ihc").objects) == ids(own + second)


def test_the_same_cells_get_their_new_classes(load):
    load(cells("first"), objects=[])
    again = cells("first")
    for each in again:
        each["properties"]["classification"] = {"name": "Positive", "color": [250, 62, 62]}
    assert [found.classification for found in load(again).objects] == ["Positive"] * 3


@pytest.mark.parametrize("run", ["first", "second"], ids=["same ids", "other ids"])
@pytest.mark.parametrize(
    "edit",
    [
        {"classification": "Tumor"},
        {"name": "Odd"},
        {"outline": feature("", box(215, 25, 225, 35))},
        {"outline": feature("", box(15, 25, 25, 36))},
    ],
    ids=["reclassified", "named", "moved", "reshaped"],
)
def test_an_edited_cell_stays_and_gets_no_twin(load, edit, run):
    first = cells("first")
    load(first, objects=[])
    again = cells(run)
    for edits in ({first[0]["id"]: edit}, {}):
        result = load(again, edits=edits)
        assert (ids(result.objects), len(result.objects)) == (ids(first[:1] + again[1:]), 3)
        assert "Kept 1 that you edited" in result.printed
    (kept,) = [found for found in result.objects if found.id == first[0]["id"]]
    assert (kept.classification, kept.name) == (edit.get("classification"), edit.get("name"))
    assert (kept.box == [15, 25, 10, 10]) == ("outline" not in edit)


def test_a_nucleus_that_lost_a_signal_counts_as_edited(load):
    def nuclei(run):
        found = cells(run)
        for each, (x, y) in zip(found, PLACES, strict=True):
            each["properties"]["childObjects"] = [ours(feature("", Point(x, y), "detection"), [run, "signal"], x, y)]
        return found

    first, second = nuclei("first"), nuclei("second")
    load(first, objects=[])
    result = load(second, edits={first[0]["properties"]["childObjects"][0]["id"]: {"deleted": True}})
    signals = [each["properties"]["childObjects"][0] for each in second[1:]]
    assert ids(result.objects) == ids(first[:1] + second[1:] + signals)


def test_a_hot_spot_goes_unless_it_was_moved_and_the_cells_in_it_stay(load):
    spots = [ours(feature("", box(0, 0, 50, 50)), run, 25, 25) for run in "abc"]
    first = cells("first")
    load([spots[0], *first], objects=[REGION])
    result = load([spots[1]], edits={first[0]["id"]: {"name": "Mine"}})
    assert {found.id: found.parent for found in result.objects}[first[0]["id"]] == spots[1]["id"]
    result = load([spots[2]], edits={spots[1]["id"]: {"outline": feature("", box(5, 5, 55, 55))}})
    assert ids(result.objects) == ids([REGION, first[0], *spots[1:]])


def test_only_the_selected_regions_are_imported_and_replaced(load):
    first, second = cells("first"), cells("second", [(60, 60), (800, 700)])
    load(first, objects=[REGION])
    assert ids(load(second, selected=[REGION["id"]]).objects) == ids([REGION, second[0], first[2]])


def test_a_result_for_some_regions_replaces_only_the_cells_that_it_found_again(load):
    first, second = cells("first"), cells("second", PLACES[:1])
    load(first, objects=[])
    assert ids(load(second, regions={"count": 1}).objects) == ids(second + first[1:])


@pytest.mark.parametrize(("command", "z"), [("mitoses", 0), ("qc", 0), ("detect", 1)])
def test_cells_outlast_another_kind_of_result_and_another_plane(load, command, z):
    first, second = cells("first"), cells("second", z=z)
    load(first, objects=[])
    assert ids(load(second, command=command, z=z).objects) == ids(first + second)


def test_of_cells_that_were_dragged_in_the_classified_ones_stay(load):
    first, second = cells("first"), cells("second")
    load(second, objects=first[:1], edits={first[0]["id"]: {"classification": "Tumor"}}, drawn=first[1:])
    assert ids(load(second).objects) == ids(first[:1] + second[1:])


def test_points_lie_on_the_nuclei_and_give_way_to_outlines(load):
    first, second = cells("first"), cells("second")
    result = load(first, "points", objects=[REGION])
    found = {each.id: each for each in result.objects}[first[0]["id"]]
    assert (found.box, found.is_detection, found.parent) == ([17, 30, 0, 0], True, id_of("region"))
    result = load(second, edits={first[0]["id"]: {"classification": "Tumor"}})
    assert ids(result.objects) == ids([REGION, first[0], *second[1:]])


def test_a_project_gets_each_images_own_file(run_import, tmp_path):
    write(tmp_path / "x.geojson", collection(cells("a"), name="a"))
    write(tmp_path / "y.geojson.gz", collection(cells("b", PLACES[:1]), name="b"))
    images = [image(f"{name}.svs") | {"name": name, "is_open": name == "a"} for name in "acb"]
    project = {"path": tmp_path / "project.qpproj", "images": images}
    result = run_import(on=images[0], project=project, window={"enters": {"project": True}, "chooses": tmp_path})
    assert {name: len(objects) for name, objects in vars(result.saved).items()} == {"a": 3, "b": 1}
    assert len(result.objects) == 3
    assert "1 of 3 images failed" in result.error
