import json

import cv2
import numpy as np
import pytest
import shapely
import tifffile

import qpcell
from tests import ish
from tests.command import run_qpcell

SIZE_UM = 0.5


@pytest.fixture(scope="module")
def tissue():
    """Eight by eight squares of nuclei on a pink ground."""
    random = np.random.default_rng(0)
    image = np.full((1024, 1024, 3), (225, 160, 200), np.uint8)
    for x, y, radius in random.integers((0, 0, 5), (1024, 1024, 9), (1800, 3)).tolist():
        cv2.circle(image, (x, y), radius, (110, 70, 160), -1)
    return noisy(cv2.GaussianBlur(image, (0, 0), 0.7), 2)


def noisy(image, sd):
    return np.rint(image + np.random.default_rng(1).normal(0, sd, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def judged(image, **options):
    return qpcell.qc(image, **{"pixel_size_um": SIZE_UM, "workers": 1} | options)


def spoilt(tissue):
    image = tissue.copy()
    image[:256, :256] = cv2.GaussianBlur(tissue, (0, 0), 5)[:256, :256]
    image[:256, 512:768] = noisy(tissue, 35)[:256, 512:768]
    image[400:500] = tissue[400:500] / 255 * tissue[600:700] / 255 * tissue[700:800]
    image[768:, 256:768] = tissue[768:, 256:768] * np.array([0.2, 0.9, 0.5])
    return image


def ranks_in_order(image, **options):
    series = [cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (1, 2, 4)], [noisy(image, sd) for sd in (5, 10, 25)]
    clean = judged(image, **options)["quality_index"]
    return [
        (np.diff([clean, *(judged(copy, **options)["quality_index"] for copy in each)]) > 0).all() for each in series
    ]


def test_the_index_rises_with_blur_and_with_noise(tissue):
    assert ranks_in_order(tissue[:256, :256]) == [True, True]


def test_each_fault_is_found_where_it_is_whatever_the_tiles(tissue):
    result = judged(spoilt(tissue))
    areas = dict(zip(result.annotations.class_names(), result.annotations.geometry.to_shapely(), strict=True))
    assert areas["Poor quality: Blur"].equals(shapely.box(0, 0, 256, 256))
    assert areas["Poor quality: Noise"].equals(shapely.box(512, 0, 768, 256))
    assert areas["Poor quality: Fold"].equals(shapely.box(0, 384, 1024, 512))
    assert areas["Poor quality: Pen"].equals(shapely.box(256, 768, 768, 1024))
    assert result["rejected_percent"] == pytest.approx(100 * 24 / 64)
    assert judged(spoilt(tissue), tile_size_px=200).summary == result.summary


def test_tissue_far_out_of_focus_or_under_black_ink_is_rejected(tissue):
    assert judged(cv2.GaussianBlur(tissue[:256, :256], (0, 0), 12))["blur_percent"] == 100
    inked = tissue[:512, :512].copy()
    inked[128:384] //= 8
    assert judged(inked, stain="he")["pen_percent"] == 50


def test_crowded_sharp_nuclei_are_not_noise():
    y, x = np.mgrid[:256, :256] % 32 - 15.5
    result = judged(noisy(20 + 200.0 * (np.hypot(x, y) < 12)[..., None], 2), stain="fluorescence")
    assert (result["rejected_percent"], result["squares"]) == (0, 4)
    assert result["noise"] < 3 * 2**2


def test_pale_tissue_is_kept_and_glass_is_not_counted(tissue):
    pale = np.full((256, 512, 3), 250, np.uint8)
    pale[:, :256] = 250 - (255 - tissue[:256, :256]) // 3
    result = judged(pale)
    assert (result["squares"], result["rejected_percent"]) == (4, 0)
    assert result.objects.table().measurement("White %").min() > 50


def test_an_assay_leaves_out_poor_tissue_and_says_how_much():
    case = ish.simulate(6, 2, 2, pixel_size_um=0.25, side_um=128)
    case.pixels[:256] = noisy(case.pixels, 60)[:256]
    options = {"pixel_size_um": 0.25, "all_tumour": True}
    result = qpcell.her2(case.pixels, **options)
    assert (result["poor_quality_percent"], result["status"]) == (pytest.approx(50, abs=2), "indeterminate")
    assert result.objects.table().geometry.centroids()[:, 1].min() >= 256
    kept = qpcell.her2(case.pixels, keep_poor_quality=True, **options)
    assert kept.objects.table().geometry.centroids()[:, 1].min() < 256


def test_the_command_writes_annotations_and_a_report(tissue, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", spoilt(tissue))
    done = run_qpcell("qc", tmp_path / "a.tif", "-o", tmp_path / "out", "--pixel-size", SIZE_UM)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out" / "a.json").read_bytes())["fold_percent"] == 12.5
    assert qpcell.read_objects(tmp_path / "out" / "a.geojson").table().in_classes(["Poor quality"]).sum() == 4 + 24
    assert "37.5 % of the tissue is rejected" in (tmp_path / "out" / "a.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "OS-2-ndpi.ome.tif", "small_vectra.qptiff"])
def test_good_real_slides_pass(data, name):
    assert qpcell.qc(data / "formats" / "slides" / name)["rejected_percent"] == 0


def test_real_tissue_ranks_in_order(data):
    with qpcell.open_slide(data / "formats" / "slides" / "CMU-1-Small-Region.svs") as slide:
        assert ranks_in_order(slide.read(900, 900, 512, 512)) == [True, True]
