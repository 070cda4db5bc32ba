import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import qpcell
from qpcell.assays.ploidy.cycles import Histogram
from qpcell.assays.ploidy.verdict import Reference, scores
from qpcell.objects.classification import Classification
from tests import tissue
from tests.assays.smears import Stemline, as_feulgen, as_fluorescence, contents, smear
from tests.command import run_qpcell

TUMOUR = [Stemline(1, 0.6, 0.03, 0.03), Stemline(1.55, 0.4, 0.1, 0.1)]
DIPLOID = [Stemline(1, 1, 0.1, 0.15)]


@pytest.fixture(scope="module")
def tumour():
    amount, light, reference_px = smear(TUMOUR, 676, seed=1, reference_rows=3)
    return amount, light, shapely.box(0, 0, amount.shape[1], reference_px)


def assert_recovers(result, truth):
    assert [line["dna_index"] for line in result["stemlines"]] == pytest.approx([t.dna_index for t in truth], abs=0.03)
    assert [line["fraction"] for line in result["stemlines"]] == pytest.approx([t.fraction for t in truth], abs=0.03)


def verdict(dna, reference_cv=0.03, reference_nuclei=100):
    reference = Reference.of("", np.random.default_rng(0).normal(1, reference_cv, reference_nuclei))
    return scores(dna, Histogram.fitted(dna), reference, None)


@settings(max_examples=10)
@given(
    st.sampled_from([0.8, 1.2, 1.35, 1.6, 2.4, 2.8]), st.floats(0.2, 0.8), st.floats(0.015, 0.035), st.integers(0, 99)
)
def test_the_fit_recovers_any_aneuploid_stemline(index, share, cv, seed):
    truth = sorted([Stemline(1, 1 - share, 0.02, 0.03), Stemline(index, share)], key=lambda line: line.dna_index)
    result = verdict(contents(np.random.default_rng(seed), truth, 3000, cv))
    assert result["ploidy"] == "aneuploid"
    assert result["dna_index"] == pytest.approx(index, abs=0.03)
    assert_recovers(result, truth)


@pytest.mark.parametrize("seed", range(4))
def test_a_diploid_sample_with_15_percent_g2_stays_diploid(seed):
    result = verdict(contents(np.random.default_rng(seed), DIPLOID, 1000, 0.04))
    assert result["ploidy"] == "diploid"
    assert [result["g0_g1"], result["s"], result["g2_m"]] == pytest.approx([0.75, 0.1, 0.15], abs=0.03)


def test_a_large_4c_peak_is_tetraploid_and_exceeding_events_are_counted():
    dna = contents(np.random.default_rng(0), [Stemline(1, 0.6, 0.02, 0), Stemline(2, 0.4)], 2000, 0.03)
    dna = np.append(dna, [5.0, 6.0])
    result = verdict(dna, reference_cv=0.01)
    assert result["ploidy"] == "tetraploid"
    assert (result["exceeding_5c"], result["exceeding_9c"]) == (pytest.approx((dna > 2.5).sum(), abs=1), 2)


@pytest.mark.parametrize(("share", "g2_m"), [(0.45, 0.15), (0.8, 0.1), (0.22, 0.22)])
def test_the_g2_of_a_tetraploid_stemline_is_not_an_aneuploid_one(share, g2_m):
    truth = [Stemline(1, 1 - share, 0.02, 0), Stemline(2, share, 0.05, g2_m)]
    result = verdict(contents(np.random.default_rng(0), truth, 2000, 0.03))
    assert result["ploidy"] == "tetraploid"
    assert_recovers(result, truth)


@pytest.mark.parametrize(
    ("count", "reference", "reason"),
    [(299, {}, "only 299 nuclei"), (999, {"reference_nuclei": 29}, "only 29"), (999, {"reference_cv": 0.08}, "CV of")],
)
def test_too_few_nuclei_or_a_wide_reference_give_no_verdict(count, reference, reason):
    result = verdict(contents(np.random.default_rng(0), DIPLOID, count, 0.03), **reference)
    assert result["ploidy"] == "indeterminate"
    assert reason in result["reason"]


@pytest.mark.parametrize("stain", [as_fluorescence, as_feulgen])
def test_a_shaded_smear_with_doublets_and_debris(tumour, stain):
    amount, light, reference = tumour
    result = qpcell.ploidy(stain(amount, light), pixel_size_um=0.5, reference=reference)
    assert result["ploidy"] == "aneuploid"
    assert_recovers(result, TUMOUR)
    assert result["reference"]["cv"] < 0.04
    assert min(result["excluded"][reason] for reason in ("Doublet", "Debris", "Blurred")) > 5
    table = result.objects.table()
    assert np.median(table.measurements["DNA content c"][table.in_classes(["Reference"])]) == pytest.approx(2, abs=0.03)


def test_one_peak_is_diploid_only_on_evidence():
    pure, control = (
        as_fluorescence(*smear([Stemline(index, 1)], count, seed=2)[:2]) for index, count in [(1.4, 400), (1, 400)]
    )
    alone = qpcell.ploidy(pure, pixel_size_um=0.5)
    assert (alone["ploidy"], alone["stemlines"][0]["dna_index"], alone["exceeding_5c"]) == ("indeterminate", None, None)
    assert qpcell.ploidy(pure, pixel_size_um=0.5, lowest_peak_is_diploid=True)["ploidy"] == "diploid"
    compared = qpcell.ploidy(pure, pixel_size_um=0.5, control=control)
    assert (compared["ploidy"], compared["dna_index"]) == ("aneuploid", pytest.approx(1.4, abs=0.05))


@pytest.fixture(scope="module")
def few():
    return smear([Stemline(1, 1)], 64)[:2]


@pytest.mark.parametrize("saved", [lambda raw: raw, lambda raw: raw - 100, lambda raw: np.float32(raw / 4095)])
def test_saturation_gives_no_verdict_whatever_the_limit(few, saved):
    clipped = saved((as_fluorescence(*few) * 5).clip(0, 4095))
    assert "saturated" in qpcell.ploidy(clipped, pixel_size_um=0.5, lowest_peak_is_diploid=True)["reason"]


@pytest.mark.parametrize(
    ("control", "reason"),
    [
        (as_feulgen, "cannot be compared"),
        (lambda *smear: (as_fluorescence(*smear) // 16).astype(np.uint8), "cannot be compared"),
        (lambda *smear: (as_fluorescence(*smear) * 5).clip(0, 4095), "saturated"),
    ],
)
def test_an_unfit_control_is_refused(few, control, reason):
    with pytest.raises(qpcell.InputError, match=reason):
        qpcell.ploidy(as_fluorescence(*few), pixel_size_um=0.5, control=control(*few))


def test_a_tumour_annotation_in_the_reference_file_is_not_the_reference(tmp_path, few):
    def run(top_class):
        halves = (shapely.box(0, 0, 400, 190), top_class), (shapely.box(0, 190, 400, 400), "Tumor")
        reference = tissue.save_regions(tmp_path / "both.geojson", *halves)
        return qpcell.ploidy(as_fluorescence(*few), pixel_size_um=0.5, reference=reference)

    result = run("Reference")
    assert min(result["nuclei"], result["reference"]["nuclei"]) > 20
    with pytest.raises(qpcell.InputError, match="--reference-class"):
        run("Immune cells")


def test_feulgen_is_recognised_under_a_cold_lamp_and_with_no_pixel_size(few):
    cold = (as_feulgen(*few, colour=(0.55, 1, 0.37)) * (0.85, 0.89, 1)).astype(np.uint8)
    assert qpcell.ploidy(cold, pixel_size_um=0.5)["nuclei"] > 45
    assert qpcell.ploidy(cv2.resize(cold[:250, :250], None, fx=4, fy=4))["nuclei"] > 12


def test_a_section_with_more_eosin_than_haematoxylin_is_not_feulgen():
    fibres = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(400, 400)), None, 3)
    density = (0.3 + 0.3 * fibres / fibres.std()).clip(0)
    with pytest.raises(qpcell.InputError, match="not proportional"):
        qpcell.ploidy(as_feulgen(density, np.ones_like(density)), pixel_size_um=0.5)


@pytest.mark.parametrize("image", [lambda: tissue.brightfield()[0], tissue.real_tissue])
def test_haematoxylin_is_refused_with_the_reason(image):
    with pytest.raises(qpcell.InputError, match="not proportional to DNA"):
        qpcell.ploidy(image(), pixel_size_um=0.5)


def test_eosin_is_refused_even_if_feulgen_is_stated():
    with pytest.raises(qpcell.InputError, match="no such counterstain"):
        qpcell.ploidy(tissue.brightfield()[0], pixel_size_um=0.5, feulgen=True)


def scraps_of_tissue():
    """Two pieces of an H&E section, 40 µm across, with eosin as their main colour."""
    pixels, piece = np.full((400, 400, 3), 240, np.uint8), tissue.real_tissue()[:80, :80] * (1, 0.75, 0.9)
    pixels[40:120, 50:130] = pixels[250:330, 230:310] = piece
    return pixels


def single_cells():
    """Each has a rim of eosin around a nucleus of haematoxylin."""
    nuclei = smear([Stemline(1, 1)], 36, pitch_um=36)[0]
    cytoplasm = cv2.GaussianBlur(cv2.dilate(np.float32(nuclei > 0.3), np.ones((9, 9))), None, 1)
    density = 0.25 * nuclei[..., None] * (0.65, 0.7, 0.29) + 0.22 * cytoplasm[..., None] * (0.07, 0.99, 0.11)
    return (240 * 10**-density).astype(np.uint8)


@pytest.mark.parametrize("image", [scraps_of_tissue, single_cells])
@pytest.mark.parametrize("pixel_size_um", [0.5, None])
def test_sparse_haematoxylin_and_eosin_is_refused(image, pixel_size_um):
    with pytest.raises(qpcell.InputError, match="not proportional to DNA"):
        qpcell.ploidy(image(), pixel_size_um=pixel_size_um)


def test_feulgen_is_recognised_after_jpeg(few):
    saved = cv2.imencode(".jpg", as_feulgen(*few)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    assert qpcell.ploidy(cv2.imdecode(saved, cv2.IMREAD_COLOR_RGB), pixel_size_um=0.5)["nuclei"] > 45


def test_the_command_can_keep_poor_quality(tmp_path, few):
    slide = tissue.save_slide(tmp_path / "smear.ome.tif", as_fluorescence(*few))
    done = run_qpcell("ploidy", slide, "-o", tmp_path / "a", "--keep-poor-quality")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "a/smear.json").read_bytes())["poor_quality_percent"] is None


def test_an_empty_field_is_indeterminate(tmp_path):
    result = qpcell.ploidy(np.full((300, 300), 100, np.uint16), tmp_path, pixel_size_um=0.5)
    assert (result["nuclei"], result["ploidy"], result["stemlines"]) == (0, "indeterminate", [])


def test_the_command_takes_a_reference_class_and_scores_corrections(tmp_path, tumour):
    amount, light, reference = tumour
    slide = tissue.save_slide(tmp_path / "smear.ome.tif", as_fluorescence(amount, light))
    regions = tissue.save_regions(tmp_path / "regions.geojson", (reference, "Lymphocytes"))
    done = run_qpcell("ploidy", slide, "-o", tmp_path / "a", "--regions", regions, "--reference-class", "lymphocytes")
    assert done.returncode == 0, done.stderr
    first = json.loads((tmp_path / "a/smear.json").read_text("utf-8"))
    assert_recovers(first, TUMOUR)
    page = (tmp_path / "a/smear.html").read_text("utf-8")
    assert "aneuploid" in page
    assert 'data-layer="Reference"' in page.partition("<h2>Overview")[2].partition("<h2>Fields")[0]

    table = qpcell.read_objects(tmp_path / "a/smear.geojson").table()
    assert first["gates"]["least_signal"] / first["reference"]["signal"] == pytest.approx(0.7, abs=0.03)
    codes = np.where(
        table.in_classes(["Reference"]) | (table.measurement("DNA content c") < 2.4), table.class_codes, 99
    )
    table = replace(
        table,
        classes=(*table.classes, Classification.named("Excluded")),
        class_codes=np.minimum(codes, len(table.classes)).astype(np.int32),
    )
    second = qpcell.ploidy(slide, objects=qpcell.Objects.of(table))
    assert (second["ploidy"], second["reference"]["nuclei"]) == ("diploid", first["reference"]["nuclei"])


def test_jurkat_g2_has_the_ratio_that_plain_summing_gives(data):
    sheets = [cv2.imread(str(data / f"ploidy/jurkat_pi/{name}.png"), cv2.IMREAD_UNCHANGED) for name in ("G1", "G2")]
    _, g2 = qpcell.ploidy(np.hstack(sheets), pixel_size_um=0.5)["stemlines"]
    assert g2["peak_ratio"] == pytest.approx(1.8, abs=0.1)
