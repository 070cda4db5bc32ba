import gc
import json
import tempfile

import cv2
import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

import qpcell
from tests import tissue


def centres_of(cells):
    return shapely.get_coordinates(shapely.centroid(cells.to_shapely(nucleus=True)))


def assert_finds(cells, centres, within_px):
    distances, _ = KDTree(centres_of(cells)).query(centres)
    assert (distances < within_px).mean() >= 0.97
    assert len(cells) <= 1.03 * len(centres)


@pytest.mark.parametrize("pixel_um", [0.2271, 0.25, 0.5, 0.65, 1.0])
@pytest.mark.parametrize("make", [tissue.brightfield, tissue.fluorescence])
def test_nuclei_are_found_where_they_are_at_any_scale(make, pixel_um):
    image, centres = make(int(170 / pixel_um), int(130 / pixel_um), pixel_um=pixel_um)
    cells = qpcell.detect(image, pixel_size_um=pixel_um)
    assert_finds(cells, centres, 1 / pixel_um)
    offsets = centres_of(cells)[KDTree(centres_of(cells)).query(centres)[1]] - centres
    assert np.abs(np.median(offsets, axis=0)).max() * pixel_um < 0.15
    assert np.median(cells.table().measurements["Nucleus: Area µm^2"]) == pytest.approx(np.pi * 3.8 * 2.9, rel=0.35)


def test_unequal_pixel_sizes_give_the_same_nuclei():
    image, centres = tissue.brightfield(640, 480, pixel_um=0.25)
    squashed = cv2.resize(image, None, fx=1, fy=0.5, interpolation=cv2.INTER_AREA)
    assert_finds(qpcell.detect(squashed, pixel_size_um=(0.25, 0.5)), centres * (1, 0.5), 3)


@pytest.mark.parametrize("pixel_um", [0.125, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("make", [tissue.brightfield, tissue.fluorescence])
def test_with_no_pixel_size_the_scale_is_estimated_and_never_reported(make, pixel_um, caplog):
    image, centres = make(int(150 / pixel_um), int(130 / pixel_um), pixel_um=pixel_um)
    with caplog.at_level("INFO"):
        cells = qpcell.detect(image)
    assert_finds(cells, centres, 1.5 / pixel_um)
    assert "estimated" in caplog.text
    assert cells.provenance["slide"]["pixel_size_um"] is None
    measurements = cells.table().measurements
    assert not any("µm" in name for name in measurements)
    np.testing.assert_allclose(measurements["Cell: Area px^2"], shapely.area(cells.to_shapely()), rtol=1e-5)


@pytest.mark.parametrize("pixel_um", [0.5, 0.2271])
def test_tile_size_changes_no_cell(pixel_um):
    image = cv2.resize(tissue.real_tissue(), None, fx=0.5 / pixel_um, fy=0.5 / pixel_um, interpolation=cv2.INTER_CUBIC)
    whole, tiled = (qpcell.detect(image, pixel_size_um=pixel_um, tile_size_px=size).table() for size in (1024, 173))
    whole, tiled = (table[np.lexsort(table.ids.T)] for table in (whole, tiled))
    assert len(whole) > 100
    np.testing.assert_array_equal(whole.ids, tiled.ids)
    assert len(np.unique(whole.ids, axis=0)) == len(whole)
    for first, second in [(whole.geometry, tiled.geometry), (whole.nucleus, tiled.nucleus)]:
        assert (shapely.hausdorff_distance(first.to_shapely(), second.to_shapely()) <= 0.5).all()
    for name, values in whole.measurements.items():
        assert np.isclose(values, tiled.measurements[name], rtol=1e-3, atol=1e-4, equal_nan=True).mean() >= 0.99, name


@pytest.mark.parametrize("name", ["cells.geojson", "cells.geojson.gz"])
def test_any_number_of_workers_gives_the_same_bytes_streamed_or_not(tmp_path, name):
    slide = tissue.save_slide(tmp_path / "a.ome.tif", tissue.real_tissue())
    qpcell.detect(slide, tmp_path / "1" / name, workers=1, tile_size_px=200)
    qpcell.detect(slide, workers=3, tile_size_px=200).write(tmp_path / "3" / name)
    assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


def test_written_cells_are_valid_hold_their_nuclei_and_stay_on_the_slide(tmp_path):
    qpcell.detect(tissue.real_tissue()[:301, :333], tmp_path / "cells.geojson", pixel_size_um=0.5)
    document = json.loads((tmp_path / "cells.geojson").read_text("utf-8"))
    features = document["features"]
    cells, nuclei = ([shapely.geometry.shape(f[key]) for f in features] for key in ("geometry", "nucleusGeometry"))
    assert list(document) == ["type", "qpcell", "features"]
    assert {feature["properties"]["objectType"] for feature in features} == {"cell"}
    assert {len(feature["properties"]["measurements"]) for feature in features} == {2 * 5 + 3 * 2 * 4}
    assert shapely.is_valid(cells + nuclei).all()
    assert shapely.covers(shapely.buffer(cells, 0.02), nuclei).all()
    assert shapely.total_bounds(cells).min() >= 0
    assert shapely.total_bounds(cells)[2:].tolist() == [333, 301]


def test_measurements_belong_to_the_written_outlines():
    image, _ = tissue.fluorescence(200, 150)
    cells = qpcell.detect(image, pixel_size_um=0.5)
    y, x = np.mgrid[:150, :200] + 0.5
    means = [image[shapely.contains_xy(cell, x, y)].mean() for cell in cells.to_shapely()]
    assert np.isclose(cells.table().measurements["Cell: Channel 1: Mean"], means, rtol=1e-5).mean() > 0.9


def test_full_resolution_measures_the_slides_own_pixels():
    image, _ = tissue.fluorescence(400, 300, pixel_um=0.25)
    cells = qpcell.detect(image, pixel_size_um=0.25, nuclei_only=True, full_resolution=True)
    y, x = np.mgrid[:300, :400] + 0.5
    brightest = [image[shapely.contains_xy(nucleus, x, y)].max() for nucleus in cells.to_shapely()]
    assert cells.table().measurements["Channel 1: Max"].tolist() == brightest


def noise(*shape, mean, deviation, dtype=np.uint8):
    return np.random.default_rng(0).normal(mean, deviation, shape).clip(0, np.iinfo(dtype).max).astype(dtype)


def uniform_noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def as_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_UNCHANGED)


EMPTY = {
    "white": lambda: np.full((300, 300, 3), 255, np.uint8),
    "black": lambda: np.zeros((300, 300), np.uint16),
    "one pixel": lambda: np.full((1, 1, 3), 200, np.uint8),
    "glass": lambda: noise(400, 400, 3, mean=238, deviation=4),
    "glass as JPEG": lambda: as_jpeg(noise(400, 400, 3, mean=230, deviation=8)),
    "empty channel": lambda: noise(400, 400, mean=110, deviation=9, dtype=np.uint16),
    "empty channel as JPEG": lambda: as_jpeg(noise(400, 400, mean=12, deviation=6)),
    "shaded channel": lambda: noise(400, 400, mean=np.linspace(300, 900, 400), deviation=15, dtype=np.uint16),
    "few photons": lambda: np.random.default_rng(0).poisson(0.05, (400, 400)).astype(np.uint16),
    "float noise": lambda: np.random.default_rng(0).random((400, 400), np.float32),
    "colour noise": lambda: uniform_noise(400, 400, 3),
    "grey noise": lambda: uniform_noise(400, 400, dtype=np.uint16),
}


@pytest.mark.parametrize("pixel_um", [0.5, 0.25, None])
@pytest.mark.parametrize("name", EMPTY)
def test_glass_and_noise_give_no_cells(name, pixel_um):
    assert qpcell.detect(EMPTY[name](), pixel_size_um=pixel_um).__geo_interface__["features"] == []


def test_pale_tissue_beside_dark_tissue_and_glass_is_kept():
    pale, centres = tissue.brightfield(strength=0.3)
    image = np.full((300, 2600, 3), 248, np.uint8)
    image[:, :400], image[:, 2200:] = tissue.brightfield()[0], pale
    shifted = centres + np.array([2200, 0])
    assert_finds(qpcell.detect(image, pixel_size_um=0.5), np.vstack([centres, shifted]), 2)


def test_a_few_dim_nuclei_on_a_large_empty_field_are_found():
    image = np.random.default_rng(0).poisson(100, (1500, 1500)).astype(np.uint16)
    image[700:764, 1100:1164], centres = tissue.fluorescence(64, 64, brightness=150, spacing_um=14)
    assert_finds(qpcell.detect(image, pixel_size_um=0.5), centres + np.array([1100, 700]), 2)


def test_grainy_noise_does_not_draw_the_estimated_scale_away_from_a_few_nuclei():
    amount, centres = tissue.scattered_nuclei(200, 120, pixel_um=0.2)
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(512, 640)), None, 1.2)
    image = 15 + 3 * grain / grain.std()
    image[200:320, 300:500] += 30 * amount
    assert_finds(qpcell.detect(image.clip(0).astype(np.uint8)), centres + np.array([300, 200]), 5)


@pytest.mark.parametrize("names", [["CK", "DAPI", "Ki67"], ["a", "b", "c"]])
def test_the_nuclear_channel_is_found_by_name_or_by_looking(tmp_path, names):
    nuclear, centres = tissue.fluorescence()
    haze = cv2.GaussianBlur(noise(300, 400, mean=2000, deviation=2000, dtype=np.uint16), None, 25)
    few = np.where(np.arange(400) < 100, nuclear, 100).astype(np.uint16)
    slide = tissue.save_slide(tmp_path / "a.ome.tif", np.dstack([haze, nuclear, few]), channel_names=names)
    cells = qpcell.detect(slide)
    assert_finds(cells, centres, 2)
    assert cells.provenance["settings"]["channel"] == names[1]
    assert f"Cytoplasm: {names[2]}: Mean" in cells.table().measurements
    assert len(qpcell.detect(slide, channel=names[2].upper())) == len(qpcell.detect(slide, channel=2)) < len(cells) / 3
    with pytest.raises(qpcell.InputError, match=rf"0 \({names[0]}\)"):
        qpcell.detect(slide, channel=3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "fluorescence"}, qpcell.InputError, "is for fluorescence images"),
        ({"model": "nonesuch"}, qpcell.UsageError, "brightfield"),
        ({"pixel_size_um": 8}, qpcell.InputError, "higher magnification"),
        ({"tile_size_px": 0}, qpcell.UsageError, "tile size"),
        ({"pixel_size": 0.5}, qpcell.UsageError, 'no option "pixel_size"'),
        ({"region_class": "Tumor"}, qpcell.UsageError, "--regions"),
    ],
)
def test_unsuitable_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        qpcell.detect(tissue.brightfield(128, 128)[0], **{"pixel_size_um": 0.5} | options)


def test_stored_tiles_go_with_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cells = qpcell.detect(tissue.brightfield()[0], pixel_size_um=0.5)
    assert any(tmp_path.iterdir())
    del cells
    gc.collect()
    assert not any(tmp_path.iterdir())
