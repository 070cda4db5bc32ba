"""Naming, combining and listing detectors."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest

import qpcell
from qpcell.detectors import listing
from qpcell.detectors.catalogue import BUNDLED, CLASSICAL, load_model, with_threshold
from qpcell.detectors.combination import Combination
from qpcell.detectors.detector import Nuclei, Scene
from qpcell.detectors.outlines import Blobs, outlines
from qpcell.detectors.spec import Member, Spec
from tests.command import run_qpcell
from tests.tissue import brightfield


def test_parameters_are_set_and_recorded():
    model = "edge:threshold=.3,scales=1+brightfield:threshold=0.25@2"
    described = qpcell.detect(brightfield(128, 128)[0], model=model, pixel_size_um=0.5).provenance["model"]
    edge, network = described["members"]
    assert (described["name"], described["votes"]) == ("edge+brightfield@2", 2)
    assert (edge["threshold"], edge["scales"], edge["sigma_um"], network["threshold"]) == (0.3, 1, 1.0, 0.25)
    assert load_model("brightfield").describe()["threshold"] != 0.25


@pytest.mark.parametrize(
    "path", [r"C:\models\my.onnx", "C:my.ONNX", "lr=1e+3,x/a@2.onnx", "a b/12:30.onnx", "x.onnx.d/y.onnx", "dog.onnx"]
)
def test_paths_may_hold_the_separators(path):
    assert Spec.parse(path, ["dog"]) == Spec((Member(path),))
    assert Spec.parse(f"dog+{path}:threshold=0.3+{path}@2", ["dog"]) == Spec(
        (Member("dog"), Member(path, {"threshold": "0.3"}), Member(path)), 2
    )


def test_an_existing_file_comes_before_a_combination(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(BUNDLED["brightfield"], "edge+mine.onnx")
    assert load_model(Path("edge+mine.onnx")).describe() == load_model("brightfield").describe()
    assert load_model("edge+mine.onnx:threshold=0.2").describe()["threshold"] == 0.2


def test_with_threshold_keeps_the_rest():
    changed = with_threshold("dog:threshold=0.9,ratio=3+my.onnx@2", 0.4)
    assert changed == "dog:threshold=0.4,ratio=3+my.onnx:threshold=0.4@2"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("watershd", 'no model "watershd".*watershed'),
        ("", "no model"),
        ("dog+", "no model"),
        ("dog:sigma=2", 'no parameter "sigma".*sigma_um'),
        ("brightfield:ratio=2", 'no parameter "ratio".*threshold'),
        ("brightfield:threshold=30", "<= 1.0 for threshold"),
        ("dog:threshold=nan", "for threshold"),
        ("dog:threshold=high", "for threshold"),
        ("dog:threshold=0,3", "Cannot read the parameters"),
        ("dog:ratio=2,ratio=3", "each once"),
        ("dog:min_diameter_um=30", "less than max_diameter_um"),
        ("edge:low_rate=0.9", "high_rate"),
        ("region:mode=dark", "dark"),
        ("dog+edge@3", "no vote among 2"),
        ("dog+edge@0", "no vote among 2"),
        ("dog@2+edge", "no vote"),
    ],
)
def test_wrong_text_is_a_usage_error(model, message):
    with pytest.raises(qpcell.UsageError, match=message):
        load_model(model)


@dataclass
class Dots:
    """Finds the patches of one channel."""

    channel: int
    pixel_size_um: float = 0.5
    overlap_px: int = 0
    classes: tuple = ()
    stride_px = halo_px = 16

    def for_scene(self, scene):
        assert scene.pixel_size_um == pytest.approx(self.pixel_size_um)

        def detect(image):
            assert [(side - 2 * self.overlap_px) % self.stride_px for side in image.shape[:2]] == [0, 0]
            labels = cv2.connectedComponents(np.uint8(image[..., self.channel] > 127))[1]
            blobs = Blobs.of(labels, labels)
            codes = np.full(len(blobs.label), self.channel) if self.classes else None
            return Nuclei(outlines(labels, blobs), blobs.centres_px, np.ones(len(blobs.label)), codes)

        return detect


def combined(members, votes):
    """Dots at x = 24 in all channels, 54 in the first two, 84 in the last two, and 114 in the last."""
    model = Combination(members, votes)
    image = np.zeros((*(2 * model.overlap_px + np.array([1, 10]) * np.lcm(48, model.stride_px)), 3), np.uint8)
    for x, channels in [(24, (0, 1, 2)), (54, (0, 1)), (84, (1, 2)), (114, (2,))]:
        for channel in channels:
            image[18 + channel : 30 + channel, x - 6 : x + 6, channel] = 255
    return model.for_scene(Scene("he", 0.5, lambda: [image]))(image)


@pytest.mark.parametrize(("votes", "count"), [(1, 4), (2, 3), (3, 1)])
def test_a_vote_keeps_the_first_members_outline(votes, count):
    found = combined([Dots(channel, classes=("a", "b", "c")) for channel in range(3)], votes)
    assert found.centres_px.tolist() == [[24, 24], [54, 24], [84, 25], [114, 26]][:count]
    assert found.confidence.tolist() == [1, 2 / 3, 2 / 3, 1 / 3][:count]
    assert found.class_codes.tolist() == [0, 0, 1, 2][:count]


def test_members_may_differ_in_scale_window_and_classes():
    found = combined([Dots(2, 1.0, classes=("a",)), Dots(1, 0.75, overlap_px=4), Dots(0)], 2)
    assert found.outlines.centroids() == pytest.approx(np.array([[24, 26], [84, 26], [54, 25]]), abs=0.6)
    assert found.class_codes is None


def test_models_lists_every_detector_with_its_credit():
    entries = {entry["name"]: entry for entry in json.loads(run_qpcell("models", "--json").stdout)}
    assert [name for name, entry in entries.items() if entry["kind"] != "assay"] == sorted(BUNDLED) + list(CLASSICAL)
    text = "".join(run_qpcell("models").stdout.split())
    for name in BUNDLED:
        assert f"{name}:" in text
        assert all("".join(data.credit.split()) in text for data in load_model(name).card.training_data)
    for name in CLASSICAL:
        defaults = {key: schema["default"] for key, schema in entries[name]["parameters"].items()}
        assert {"name": name} | defaults == load_model(name).describe()
        assert all(f"{key}={value}" in text for key, value in defaults.items())


def test_networks_in_subfolders_are_listed_as_the_assays(tmp_path, monkeypatch):
    (tmp_path / "mitoses").mkdir()
    shutil.copy(BUNDLED["brightfield"], tmp_path / "mitoses" / "figures.onnx")
    monkeypatch.setattr(listing, "MODELS_FOLDER", tmp_path)
    first = qpcell.list_models()[0]
    assert (first["name"], first["kind"], first["card"]["input"]) == ("mitoses/figures", "assay", "rgb")
