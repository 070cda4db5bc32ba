import numpy as np
import onnx
import pytest

import qpcell
from qpcell.detectors.detector import Scene
from qpcell.detectors.onnx.model import OnnxModel
from qpcell.errors import InputError
from tests.command import run_qpcell
from tests.detectors.onnx_graphs import darkness_model, linear_model, spots
from tests.tissue import brightfield, fluorescence, save_slide


def refusal(path):
    with pytest.raises(InputError) as caught:
        OnnxModel(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("card", "dtype", "expected"),
    [
        ({"normalisation": "unit"}, np.float32, 200 / 255),
        ({"normalisation": "unit"}, np.float16, 200 / 255),
        ({"normalisation": "none"}, np.float32, 200),
        ({}, np.uint8, 200),
        ({"normalisation": "imagenet"}, np.float32, (200 / 255 - 0.456) / 0.224),
        ({}, np.float32, (200 - 40) / (240 - 40)),  # the slide's percentiles, not the tile's
    ],
)
def test_the_network_sees_the_values_that_it_was_promised(tmp_path, card, dtype, expected):
    weights = [[0, 0.9 / expected, 0]] + [[0, 0, 0]] * 8
    card = {"decoder": "stardist", "threshold": 0.85} | card
    model = OnnxModel(linear_model(tmp_path / "m.onnx", weights, [0] + [4] * 8, card, dtype=dtype))
    image = np.full((64, 64, 3), 120, np.uint8)
    image[30, 30, 1] = 200
    fields = [np.full((32, 32, 3), level, np.uint8) for level in (40, 240)]
    assert model.for_scene(Scene("he", 0.5, lambda: fields))(image).confidence == pytest.approx([0.9], abs=1e-3)


def test_a_nuclear_model_runs_on_brightfield_only_if_its_card_says_so(tmp_path):
    image, centres = brightfield()
    weights, bias, card = [[-1], [0], [1]], [1, 0, 0], {"decoder": "boundary", "threshold": 0.3}
    with pytest.raises(InputError, match="is for fluorescence"):
        qpcell.detect(image, model=linear_model(tmp_path / "a.onnx", weights, bias, card), pixel_size_um=0.5)
    model = linear_model(tmp_path / "b.onnx", weights, bias, card | {"reads_hematoxylin": True})
    found = qpcell.detect(image, model=model, pixel_size_um=0.5).table().nucleus.centroids()
    assert len(found) == len(centres)
    assert np.linalg.norm(found[:, None] - centres, axis=2).min(axis=0).max() < 2


@pytest.mark.parametrize("draw", [brightfield, fluorescence])
def test_the_bundled_boundary_network_finds_drawn_nuclei_in_any_tiles(draw):
    image, centres = draw(260, 200)
    whole, tiled = (
        qpcell.detect(image, model="boundary-unet", pixel_size_um=0.5, nuclei_only=True, tile_size_px=side).table()
        for side in (1024, 300)
    )
    assert len(whole) == len(tiled) == len(centres)
    assert np.linalg.norm(whole.geometry.centroids()[:, None] - centres, axis=2).min(axis=0).max() < 1.5
    assert np.array_equal(*(np.sort(table.geometry.xy, axis=0) for table in (whole, tiled)))


@pytest.mark.parametrize(
    ("decoder", "expected"),
    [
        ("star", "rays_px [n, rays]"),
        ("stardist", "[1, rays, rows, columns]"),
        ("heatmap", "[1, 1, rows, columns]"),
        ("boxes", "[1, 4 + classes, boxes]"),
        ("boundary", "[1, 3, rows, columns]"),
    ],
)
def test_a_misfit_is_refused_on_loading_with_both_shapes(tmp_path, decoder, expected):
    message = refusal(linear_model(tmp_path / "m.onnx", [[0, 0, 0]] * 2, [0, 0], {"decoder": decoder}, size=(64, 80)))
    assert expected in message
    assert "[1, 3, 64, 80]" in message
    assert "[1, 2, 64, 80]" in message


def test_other_faults_of_a_network_are_named(tmp_path):
    path, heatmap = tmp_path / "m.onnx", {"decoder": "heatmap"}
    assert "[1, 4, 'height', 'width']" in refusal(linear_model(path, [[0] * 4], [0], heatmap))
    assert "3 input channels" in refusal(linear_model(path, [[0]], [0], heatmap | {"input": "rgb"}))
    assert '"logits": true' in refusal(linear_model(path, [[0] * 3], [-7], heatmap))
    assert "uint8" in refusal(darkness_model(path, {"normalisation": "unit"}, dtype=np.uint8))
    assert "but found" in refusal(darkness_model(path, grid=7))
    one_size_only = {"anchors": np.zeros((1, 5, 64)), "grid": 8}
    assert '"window_px"' in refusal(linear_model(path, [[0] * 3] * 5, [0] * 5, {"decoder": "boxes"}, **one_size_only))
    message = refusal(
        linear_model(path, [[0] * 3] * 5, [0] * 5, {"decoder": "boxes", "window_px": 64}, **one_size_only)
    )
    assert "not in pixels" in message
    path.write_bytes(b"not a model")
    assert "cannot be loaded" in refusal(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "m.json beside it"),
        ("", "m.json cannot be used"),
        ("[]", "Expected `object`"),
        ('{"decoder": "heatmap"}', "pixel_size_um"),
        ('{"decoder": "heatmap", "pixel_size_um": 0}', "pixel_size_um"),
        ('{"decoder": "cellpose", "pixel_size_um": 0.5}', "stardist, heatmap, boxes, boundary"),
        ('{"decoder": "heatmap", "pixel_size_um": 0.5, "treshold": 0.3}', "treshold"),
        ('{"decoder": "heatmap", "pixel_size_um": 0.5, "threshold": 30}', "threshold"),
    ],
)
def test_a_bad_side_file_is_explained(tmp_path, text, expected):
    path = linear_model(tmp_path / "m.onnx", [[0] * 3], [0], None)
    if text is not None:
        path.with_suffix(".json").write_text(text)
    assert expected in refusal(path)


def test_files_as_notepad_and_pytorch_save_them(tmp_path):
    path = darkness_model(tmp_path / "modèle 1.onnx")
    side_file = path.with_suffix(".json")
    side_file.write_text(side_file.read_text().replace(", ", ",\r\n"), "utf-8-sig")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}.data", size_threshold=0)
    assert OnnxModel(path).detect(spots([(50.5, 60.5)])).centres_px.tolist() == [[50.5, 60.5]]


def test_the_command_runs_a_foreign_model_and_records_its_side_file(tmp_path):
    centres = [(30, 30), (70, 40), (120, 100)]
    slide, model = save_slide(tmp_path / "a.ome.tif", spots(centres, sigma_px=4)), darkness_model(tmp_path / "m.onnx")
    done = run_qpcell("detect", slide, "--model", model, "-o", tmp_path / "a.geojson")
    assert done.returncode == 0, done.stderr
    assert len(qpcell.read_objects(tmp_path / "a.geojson")) == len(centres)
    text = (tmp_path / "a.geojson").read_text("utf-8")
    assert '"heatmap"' in text
    assert str(tmp_path) not in text
