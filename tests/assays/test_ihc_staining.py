"""Which cells are positive."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

import qpcell
from qpcell import InputError, UsageError
from qpcell.detectors.catalogue import load_model
from tests.assays.ihc_slides import feature, recompressed, share, stained
from tests.tissue import DAB, HEMATOXYLIN, brightfield, fluorescence, real_tissue, save_slide, scattered_nuclei

CYAN, VIOLET = (0.78, 0.58, 0.23), (0.56, 0.72, 0.41)


def score(rgb, **options):
    return qpcell.ihc(rgb, pixel_size_um=0.5, workers=1, **options)


@pytest.mark.parametrize(
    "looks",
    [
        {},
        {"wash": 0.3},
        {"counterstain": 1.1},
        {"hematoxylin": CYAN, "light": (215, 230, 220)},
        {"hematoxylin": VIOLET, "counterstain": 0.9, "light": (230, 224, 212)},
    ],
    ids=str,
)
def test_no_positives_are_invented_and_weak_ones_are_not_lost(looks):
    negative = score(recompressed(stained(share(0, 0), **looks)[0], 85), stain="hdab")
    assert negative["cells"] > 300
    assert (negative["positive"], negative["h_score"], negative["allred_score"]) == (0, 0, 0)
    assert 1 <= score(stained(share(2, 0.17), **looks)[0], stain="hdab")["positive_percent"] <= 3


@pytest.mark.parametrize(("level", "counterstain"), [(0.2, 0.3), (0.25, 0.6), (0.3, 0.8), (0.9, 0.4), (1.6, 0)])
def test_no_negatives_are_invented(level, counterstain):
    assert score(stained(share(100, level), counterstain=counterstain)[0])["positive_percent"] > 97


@pytest.mark.parametrize("wash", [0.02, 0.2])
def test_grades_are_densities_above_background(wash):
    rgb, centres, levels = stained(lambda centres, rng: rng.choice([0, 0.23, 0.53, 0.95], len(centres)), wash=wash)
    table = score(rgb).objects.table()
    truth = levels[KDTree(centres).query(table.nucleus.centroids())[1]]
    expected = np.array(["Negative", "1+", "2+", "3+"])[np.searchsorted([0.1, 0.4, 0.6], truth)]
    assert (table.class_names() == expected).mean() > 0.9
    assert ((table.class_names() == "Negative") == (truth == 0)).mean() > 0.99


def test_a_pale_counterstain_loses_no_negatives():
    rgb, centres, _ = stained(share(20, 0.9), counterstain=0.07)
    result = score(recompressed(rgb, 90))
    assert result["cells"] == pytest.approx(len(centres), rel=0.03)
    assert result["positive_percent"] == pytest.approx(20, abs=1)


def test_dust_on_the_glass_is_not_counted():
    slide = np.full((900, 900, 3), (246, 244, 240), np.uint8)
    slide[:300, :300] = stained(share(0, 0), (300, 300))[0]
    for place in range(100, 900, 150):
        cv2.circle(slide, (700, place), 6, (90, 89, 88), -1, cv2.LINE_AA)
    result = score(slide)
    assert result["cells"] > 100
    assert result["positive"] == 0


def test_the_result_depends_on_neither_tiles_nor_regions_nor_measurements():
    def signals(**options):
        result = score(real_tissue(), **options)
        table, used = result.objects.table(), result["qpcell"]["settings"]["ihc"]
        return used, dict(zip(map(bytes, table.ids), table.measurements[used["measurement"]], strict=True))

    used, whole = signals()
    other, part = signals(tile_size_px=200, measurements=False, regions=feature(shapely.box(100, 50, 400, 300)))
    assert other == used
    assert 10 < len(part) < len(whole)
    assert part == pytest.approx({key: whole[key] for key in part}, abs=1e-4)


@pytest.mark.parametrize("compartment", ["nucleus", "cytoplasm", "cell"])
def test_fixed_thresholds_act_on_qupaths_measurement(compartment):
    cells = qpcell.detect(real_tissue(), pixel_size_um=0.5, workers=1).table()
    values = cells.measurements[f"{compartment.title()}: DAB: Mean"]
    result = score(real_tissue(), thresholds=[0.2, 0.4, 0.6], compartment=compartment, measurements=False)
    expected = np.histogram(values, [-9, 0.2, 0.4, 0.6, 9])[0].tolist()
    assert [result[key] for key in ("negative", "1+", "2+", "3+")] == expected


def test_a_brown_cytoplasm_is_not_a_brown_nucleus():
    rgb = stained(share(0, 0))[0].astype(float)
    rgb[:, 250:] *= 10 ** -(0.5 * (1 - 1.3 * scattered_nuclei(500, 500, spacing_um=13)[0]).clip(0)[:, 250:, None] * DAB)
    assert score(rgb.astype(np.uint8))["positive_percent"] < 1
    assert score(rgb.astype(np.uint8), compartment="cytoplasm")["positive_percent"] == pytest.approx(50, abs=4)


@pytest.mark.parametrize("positive_width", [0, 120, 400])
def test_a_fluorescence_channel(tmp_path, positive_width):
    dapi, centres = fluorescence()
    lit = (KDTree(centres).query(np.indices(dapi.shape)[::-1].T)[1].T,)
    amount = scattered_nuclei(400, 300)[0] * (centres[:, 0] < positive_width)[lit]
    marker = np.random.default_rng(0).poisson(200 + 900 * amount).astype(np.uint16)
    path = save_slide(tmp_path / "a.ome.tif", np.dstack([dapi, dapi[::-1], marker]), 0.5, ["DAPI", "CK", "Ki-67"])
    result = qpcell.ihc(path, tmp_path, marker="ki67", tumour_type="breast")
    assert result["positive_percent"] == pytest.approx(100 * (centres[:, 0] < positive_width).mean(), abs=2)
    assert (result["band"], result["h_score"]) == (None, None)
    with pytest.raises(InputError, match="--marker-channel"):
        qpcell.ihc(path)


def test_settings_are_reused_and_overridden(tmp_path):
    vectors = '{"Stain 1": "H", "Values 1": "0.7 0.6 0.3", "Stain 2": "DAB", "Values 2": "0.3 0.5 0.8"}'
    first = score(real_tissue(), output=tmp_path, marker="er", thresholds=0.3, stain_vectors=vectors, expansion_um=3)
    assert score(real_tissue(), settings=first.files[-1]).summary == first.summary
    assert first["h_score"] is None
    changed = score(real_tissue(), settings=first.files[-1], thresholds=0.5)
    assert changed["marker"] == "er"
    assert changed["positive"] < first["positive"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [0.4, 0.2]}, "rising order"),
        ({"marker": "her2"}, "her2"),
        ({"settings": "absent.json"}, "Cannot read the settings"),
        ({"compartment": "cytoplasm", "nuclei_only": True}, "no cytoplasm"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(UsageError, match=message):
        score(real_tissue(), **options)


def test_he_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(InputError, match="H&E"):
        score(brightfield()[0], output=tmp_path)
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith(".")]


def test_an_empty_slide_has_no_score(tmp_path):
    result = score(np.full((300, 300, 3), 240, np.uint8), output=tmp_path, stain="hdab")
    assert (result["cells"], result["positive_percent"], result["h_score"]) == (0, None, None)
    assert "No cells" in result["warnings"][0]


class TwoClasses:
    """The bundled model, calling every second nucleus stroma, as a fine-tuned one might."""

    classes = ("Tumor", "Stroma")

    def __getattr__(self, name):
        return getattr(load_model("brightfield", "cpu"), name)

    def for_scene(self, scene):
        detector = load_model("brightfield", "cpu").for_scene(scene)
        return lambda image: replace(found := detector(image), class_codes=np.arange(len(found.centres_px)) % 2)


def test_a_models_tumour_class_decides_what_counts(monkeypatch):
    monkeypatch.setattr("qpcell.pipeline.run.load_model", lambda *_: TwoClasses())
    rgb = stained(share(30, 0.9))[0]
    result = score(rgb, model="taught.onnx", grades=False)
    names = result.objects.table().class_names().tolist()
    assert result["counted"] == "tumour nuclei"
    assert (result["positive"], result["negative"]) == (names.count("Tumor: Positive"), names.count("Tumor: Negative"))
    assert result["other_cells"] == len(names) - result["cells"] > 100
    assert score(rgb, model="taught.onnx", tumour_class="Stroma")["cells"] == result["other_cells"]


def remixed(mix):
    """Real tissue with its haematoxylin and DAB replaced by `mix` of the two."""
    vectors = np.array([HEMATOXYLIN, DAB, np.cross(HEMATOXYLIN, DAB)])
    amounts = (-np.log10(real_tissue().clip(1) / 255) @ np.linalg.inv(vectors)).clip(0)
    return (255 * 10 ** -(np.dstack(mix(amounts[..., 0], amounts[..., 1])) @ vectors[:2])).round().astype(np.uint8)


def test_a_frame_with_no_glass_and_a_purple_mix_of_both_stains_is_not_taken_for_he():
    assert score(remixed(lambda blue, brown: (blue + brown + 0.1, 0 * brown + 0.15)))["positive_percent"] < 0.5


def test_strong_nuclei_do_not_make_weak_ones_negative_where_none_is_blue():
    rgb = stained(lambda centres, rng: rng.choice([0.13, 1.5], len(centres)), counterstain=0.08)[0]
    assert score(rgb)["positive_percent"] > 97


def test_one_fluorescence_channel_has_no_marker():
    with pytest.raises(InputError, match="only its nuclear channel"):
        score(fluorescence()[0])


def test_weak_staining_of_most_nuclei_is_not_taken_for_a_grey_counterstain():
    result = score(stained(share(88, 0.18), counterstain=1.0)[0])
    assert result["positive_percent"] == pytest.approx(88, abs=2)
