"""The scripts with the real qpcell behind them."""

import csv
import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from shapely import box
from skimage.data import immunohistochemistry

import qpcell
from tests.groovy.features import feature
from tests.groovy.runner import image

PIXELS = np.pad(immunohistochemistry(), ((400, 0), (600, 0), (0, 0)), constant_values=240)
AREA = box(700, 500, 950, 750)
REGION = feature("region", AREA, classification={"name": "Tumor", "color": [200, 0, 0]})
STAINS = {"Name": "Ours", "Stain 1": "Hematoxylin", "Values 1": "0.6 0.7 0.4", "Stain 2": "DAB"}
STAINS |= {"Values 2": "0.3 0.5 0.8", "Background": "240 240 240"}


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """It has no pixel size, which only QuPath knows."""
    path = tmp_path_factory.mktemp("Zoë's slides 試") / "biopsie é (1).png"
    Image.fromarray(PIXELS).save(path, compress_level=1)
    return path


@pytest.fixture
def project(tmp_path):
    return {"path": tmp_path / "Études" / "project.qpproj", "images": []}


def shown(path, pixels=None, **more):
    facts = {"pixels": pixels or path, "um": 0.5, "planes": 1, "type": "BRIGHTFIELD_H_DAB"} | more
    return image(path, PIXELS.shape[1], PIXELS.shape[0], **facts)


def centres(objects):
    boxes = np.array([found.nucleus_box for found in objects if found.nucleus_box])
    return boxes[:, :2] + boxes[:, 2:] / 2


def reports(project, pattern):
    return sorted(project["path"].parent.glob(f"qpcell results/{pattern}"))


@pytest.fixture(scope="module")
def expected(slide):
    cells = qpcell.detect(slide, pixel_size_um=0.5, stain="hdab").to_shapely(nucleus=True)
    bounds = shapely.bounds(cells[shapely.contains(AREA.buffer(-15), cells)])
    assert len(bounds) > 15
    return (bounds[:, :2] + bounds[:, 2:]) / 2


def share_found(expected, objects, within_px):
    return np.mean(np.linalg.norm(expected[:, None] - centres(objects), axis=2).min(axis=1) < within_px)


def test_detects_in_the_selected_annotation(run_script, slide, project, expected):
    other = feature("other", box(960, 760, 1100, 900))
    result = run_script(
        "run", on=shown(slide), objects=[REGION, other], selected=[REGION["id"]], project=project, window={}
    )
    assert result.error is None
    assert {"detect", "ihc --marker ki67"} <= set(result.offered.analysis)
    assert result.offered.where == ["selected annotations", "whole image", "all annotations", "class Tumor"]
    assert share_found(expected, result.objects, 0.05) == 1
    assert {found.parent for found in result.objects if found.is_detection} == {REGION["id"]}
    assert "Exporting the pixels" not in result.stages


def test_scores_an_image_that_only_qupath_can_read_and_then_the_corrections(run_script, slide, project):
    # The assay strengthens a pale counterstain, so its cells are not those of detect.
    direct = qpcell.ihc(slide, marker="ki67", pixel_size_um=0.5, regions=AREA, stain_vectors=json.dumps(STAINS))
    bounds = direct.objects.table().nucleus.bounds()
    expected = (bounds[:, :2] + bounds[:, 2:]) / 2
    region = feature("region", AREA, z=1)
    opened = shown(slide.with_suffix(".vsi"), slide, planes=2, stains=json.dumps(STAINS))
    settings = {"on": opened, "selected": [region["id"]], "project": project}
    window = {"enters": {"analysis": "ihc --marker ki67"}}
    first = run_script("run", objects=[region], window=window, **settings)
    assert first.error is None
    assert share_found(expected, first.objects, 2) > 0.85
    assert {found.z for found in first.objects} == {1}
    (report,) = reports(project, "ihc-1/*/biopsie*.html")
    assert ["open", str(report)] in first.dialogs
    scores = json.loads(report.with_suffix(".json").read_bytes())
    cells = [found for found in first.objects if found.is_detection]
    assert (scores["cells"], scores["qpcell"]["slide"]["pixel_size_um"]) == (len(cells), 0.5)

    negative = next(found for found in cells if found.classification == "Negative")
    deleted = next(found for found in cells if found is not negative)
    edits = {negative.id: {"classification": "Positive"}, deleted.id: {"deleted": True}}
    points = shapely.MultiPoint([(800, 600), (810, 640)])
    drawn = feature("points", points, z=1, classification={"name": "Positive", "color": [250, 62, 62]})
    second = run_script("rescore", objects=None, edits=edits, drawn=[drawn], window=window, **settings)
    assert second.error is None
    (path,) = reports(project, "ihc-2/*/biopsie*.json")
    corrections = json.loads(path.read_bytes())["corrections"]
    assert [corrections[key] for key in ("kept", "changed", "deleted", "added")] == [len(cells) - 2, 1, 1, 2]
    before, after = ({found.id: found for found in each.objects} for each in (first, second))
    assert after.keys() == before.keys() - {deleted.id} | {drawn["id"]}
    assert after[negative.id].classification == "Positive"
    assert np.allclose(
        [after[c.id].box for c in cells if c is not deleted], [c.box for c in cells if c is not deleted], atol=0.02
    )


def test_a_project_goes_on_after_an_image_with_no_regions(run_script, slide, project):
    project["images"] = [
        shown(slide) | {"name": "bare"},
        shown(slide) | {"name": "=a/b", "objects": [REGION]},
    ]
    result = run_script("run", "project", "analysis=ihc", "where=class Tumor", on=None, project=project)
    assert "1 of 2 images failed" in result.error
    assert "bare (1): The image has no region" in result.error
    ((name, objects),) = vars(result.saved).items()
    (summary,) = reports(project, "ihc-1/summary.csv")
    row, *_, failed = list(csv.DictReader(summary.read_text("utf-8-sig").splitlines()))
    assert (failed["image"], failed["status"]) == ("bare (1)", "failed")
    assert (name, row["image"], int(row["cells"])) == ("=a/b", "_a_b (2)", len(centres(objects)))


def test_cancelling_ends_qpcell_and_changes_nothing(run_script, tmp_path, project):
    path = tmp_path / "large.tif"
    tifffile.imwrite(path, np.tile(immunohistochemistry(), (8, 8, 1)))
    Image.new("RGB", (1, 1)).save(tmp_path / "bands.png")
    opened = image(path, 4096, 4096, pixels=tmp_path / "bands.png", um=0.5, planes=1)
    window = {"cancelsAt": "Detecting", "enters": {"options": "--workers 1"}}
    result = run_script("run", on=opened, project=project, window=window)
    assert (result.objects, result.error, result.processes) == ([], None, 0)
    assert result.dialogs[-1][1].startswith("Stopped")


def test_qpcells_own_error_reaches_the_user(run_script, slide, project):
    result = run_script("run", 'options=--model "C:\\Zoë\\no such.onnx"', on=shown(slide), project=project)
    assert "no such.onnx" in result.error
    assert (result.objects, reports(project, "*")) == ([], [])


@pytest.mark.parametrize("is_colour", [True, False], ids=["colour", "16-bit"])
def test_exports_the_pixels_and_objects_of_corrected_regions(run_script, tmp_path, project, is_colour):
    pixels = np.random.default_rng(0).integers(0, 2**16, (900, 3000, 3), np.uint16)
    pixels = pixels.astype(np.uint8) if is_colour else pixels[..., :1]
    Image.fromarray(pixels.squeeze()).save(tmp_path / "shown.png", compress_level=0)
    opened = image("slide.vsi", 3000, 900, pixels=tmp_path / "shown.png", um=0.25, planes=1)
    regions = [feature("left", box(300, 400, 400, 500)), feature("right", box(2800, 400, 2990, 890))]
    inside = [feature("drawn", box(310, 410, 320, 420)), feature("found", box(2900, 800, 2910, 810), "detection")]
    outside = [feature("tissue", box(0, 0, 700, 900)), feature("far", box(1500, 9, 1510, 19), "detection")]
    selected = [each["id"] for each in regions]
    result = run_script(
        "export_training", on=opened, objects=regions + inside + outside, selected=selected, project=project
    )
    assert (result.error, result.events) == (None, 0)

    objects, store = reports(project, "training-1/*")
    written = {each["id"]: each["geometry"] for each in json.loads(objects.read_bytes())["features"]}
    assert written.keys() == {each["id"] for each in regions + inside}
    with qpcell.open_slide(store) as exported:
        assert (exported.pixel_size_um, exported.is_rgb, exported.name) == (0.25, is_colour, objects.stem)
        for each in regions + inside:
            left, top, right, bottom = map(int, shapely.geometry.shape(each["geometry"]).bounds)
            x, y = map(int, shapely.geometry.shape(written[each["id"]]).bounds[:2])
            found = exported.read(x, y, right - left, bottom - top)
            np.testing.assert_array_equal(found, pixels[top:bottom, left:right])
    assert len(list(store.glob("0/0.*"))) == 8  # of 12: none between the regions
