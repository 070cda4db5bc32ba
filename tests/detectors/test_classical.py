"""What holds for every classical detector, through the whole pipeline."""

import csv

import cv2
import numpy as np
import pytest
import shapely

import qpcell
from qpcell.detectors.catalogue import CLASSICAL, load_model
from qpcell.detectors.detector import Scene
from qpcell.evaluation.scores import OutlineCounts, score_outlines, score_points
from qpcell.objects.validity import star_shaped
from tests.tissue import DAB, HEMATOXYLIN, brightfield, fluorescence, real_tissue

each_detector = pytest.mark.parametrize("model", CLASSICAL)
NOT_LOCAL = {"edge", "felzenszwalb", "slic"}


def nuclei(pixels, model, pixel_size_um=0.5, **options):
    found = qpcell.detect(
        pixels, model=model, pixel_size_um=pixel_size_um, nuclei_only=True, measurements=False, **options
    )
    return found.table().geometry


def discs(*circles, stain=HEMATOXYLIN, shape=(128, 256)):
    """Glass with a disc for each (x, y, radius in px, optical density)."""
    y, x = np.indices(shape) + 0.5
    amount = np.max([(radius + 0.5 - np.hypot(x - a, y - b)).clip(0, 1) * od for a, b, radius, od in circles], axis=0)
    return np.rint(245 * 10 ** (-amount[..., None] * stain)).astype(np.uint8)


@each_detector
@pytest.mark.parametrize("stain", ["he", "hdab", "fluorescence"])
def test_finds_planted_nuclei(model, stain):
    pixels, centres = fluorescence(256, 192) if stain == "fluorescence" else brightfield(256, 192, stain)
    found = nuclei(pixels, model, stain=stain)
    assert score_points(found.centroids(), centres, 2).f1 > 0.97
    assert star_shaped(found).all()
    # The planted ellipses have a mean area of 35 µm².
    assert 0.7 < np.median(shapely.area(found.to_shapely())) / 4 / 35 < 1.5


@each_detector
def test_parameters_are_in_micrometres(model):
    pixels, centres = brightfield(512, 384, pixel_um=0.2)
    assert score_points(nuclei(pixels, model, 0.2).centroids(), centres, 5).f1 > 0.97


@each_detector
@pytest.mark.parametrize(
    ("stain", "level", "noise", "grain_px"),
    [
        ("he", 245, 0, 0),
        ("he", 235, 3, 2),
        ("hdab", 235, 3, 2),
        ("he", 128, 40, 0),
        ("hdab", 200, 15, 0),
        ("fluorescence", 0, 0, 0),
        ("fluorescence", 45, 20, 0),
        ("fluorescence", 0, 20, 0),
    ],
)
def test_glass_and_noise_hold_no_nuclei(model, stain, level, noise, grain_px):
    """Asked directly, as in the pipeline the tissue mask would hide a detector's mistakes."""
    grain = np.random.default_rng(0).normal(0, 1, (160, 160, 1 if stain == "fluorescence" else 3))
    grain = cv2.GaussianBlur(grain, None, grain_px) if grain_px else grain
    image = (level + noise * grain / grain.std()).clip(0, 255).astype(np.uint8)
    for samples in ([image], []):
        assert len(load_model(model).for_scene(Scene(stain, 0.5, lambda samples=samples: samples))(image)) == 0


@each_detector
def test_thresholds_come_from_the_slide_and_not_from_the_tile(model):
    tissue, _ = brightfield(256, 192)
    faint, centres = brightfield(256, 192, strength=0.125)
    found = [len(load_model(model).for_scene(Scene("he", 0.5, lambda s=s: [s]))(faint)) for s in (tissue, faint)]
    assert found[0] == 0
    assert found[1] > 0.8 * len(centres)


@pytest.mark.parametrize("model", [*CLASSICAL, "watershed+dog+brightfield@2"])
def test_tiles_do_not_change_the_nuclei(model):
    pixels = real_tissue()[:384, :448]
    whole, tiled = (nuclei(pixels, model, tile_size_px=size).to_shapely() for size in (1024, 230))
    same = len(set(shapely.to_wkb(whole)) & set(shapely.to_wkb(tiled)))
    assert len(whole) > 20
    assert same >= (0.97 if model in NOT_LOCAL else 1) * max(len(whole), len(tiled))


@each_detector
@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (20, 20)])
def test_tiny_images_are_no_error(model, shape):
    assert len(nuclei(discs((10, 10, 6, 0.8), shape=shape), model, stain="he")) <= 1


@pytest.mark.parametrize("model", ["watershed", "threshold", "region", "edge", "dog"])
def test_touching_nuclei_are_split(model):
    centres = np.array([(60, 60), (74, 62), (160, 40), (160, 54), (170, 63)])
    found = nuclei(discs(*((*centre, 7.5, 0.8) for centre in centres)), model, stain="he")
    assert score_points(found.centroids(), centres, 2.5).f1 == 1


def test_area_filter_is_by_equivalent_diameter():
    pixels = discs((40, 60, 5, 0.8), (100, 60, 8, 0.8), (180, 60, 12, 0.8))
    for limits, expected in [("min_diameter_um=3", [40, 100, 180]), ("min_diameter_um=6.5,max_diameter_um=10", [100])]:
        assert sorted(nuclei(pixels, f"threshold:{limits}", stain="he").centroids()[:, 0].round()) == expected


def test_a_nucleus_of_nearly_the_largest_diameter_is_whole():
    (found,) = nuclei(discs((100, 60, 19, 0.8)), "watershed", stain="he").to_shapely()
    assert found.area == pytest.approx(np.pi * 19**2, rel=0.05)


def test_a_higher_threshold_keeps_a_subset():
    found = [{*shapely.to_wkb(nuclei(real_tissue(), f"watershed:threshold={t}").to_shapely())} for t in (0.1, 0.5, 0.9)]
    assert found[0] > found[1] > found[2]


def test_region_modes_select_by_staining():
    spots = [(24 + 32 * n, y, 7, od) for n in range(7) for y, od in [(24, 0.45), (64, 0.8), (104, 1.6)]]
    pixels = discs(*spots, stain=DAB)
    for mode, rows in [("high", {104}), ("low", {64, 104}), ("unstained", {24, 64, 104})]:
        assert {*nuclei(pixels, f"region:mode={mode}", stain="hdab").centroids()[:, 1].round()} == rows


def test_enhancement_finds_dim_nuclei():
    spots = [(24 + 32 * n, y, 7, 1.0) for n in range(7) for y in (24, 64)] + [(120, 104, 7, 0.2)]
    counts = [len(nuclei(discs(*spots), f"threshold:gain={gain},threshold=0.1", stain="he")) for gain in (1, 4)]
    assert counts == [14, 15]


def test_watershed_on_monuseg(data):
    folder, counts = data / "he/monuseg", OutlineCounts()
    for row in csv.DictReader((folder / "split.csv").read_text().splitlines()):
        if row["split"] == "test":
            found = nuclei(folder / "images" / f"{row['name']}.jpg", "watershed", float(row["mpp"]))
            counts += score_outlines(found, cv2.imread(next(folder.glob(f"labels/{row['name']}.*")), -1))
    assert counts.f1 >= 0.76
