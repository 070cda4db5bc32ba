import numpy as np
import pytest
import shapely
from scipy import ndimage
from typer.testing import CliRunner

torch = pytest.importorskip("torch")

from qpcell.detectors.onnx.model import OnnxModel  # noqa: E402
from qpcell.errors import InputError  # noqa: E402
from qpcell.evaluation.scores import Counts  # noqa: E402
from qpcell_export.samples import Sample  # noqa: E402
from qpcell_export.studies import boundary_unet, point_training  # noqa: E402
from qpcell_export.studies.__main__ import app  # noqa: E402
from qpcell_export.studies.box_detector import BoxDetector  # noqa: E402
from qpcell_export.studies.efficientnet import EfficientNetB0  # noqa: E402
from qpcell_export.studies.heatmap_unet import HeatmapUNet  # noqa: E402
from qpcell_export.studies.patches import Batch, Patches, centres_of  # noqa: E402
from qpcell_export.studies.point_training import Recipe, leave_one_out, train_on_points  # noqa: E402
from qpcell_export.training import Progress, Schedule  # noqa: E402
from tests.detectors.onnx_graphs import spots  # noqa: E402
from tests.tissue import brightfield, save_regions, save_slide, scattered_nuclei  # noqa: E402


def marked(seed=0, side=112):
    image, centres = brightfield(side, side, seed=seed)
    return Sample(image=image, points_xy=centres)


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_targets_stay_on_their_nuclei_when_patches_are_flipped_and_scaled(zoom):
    centres = np.array([[20, 30], [70, 25], [45, 80], [100, 60]]) * zoom
    sample = Sample(image=spots(centres, 100 * zoom, 120 * zoom, sigma_px=3 * zoom), points_xy=centres, zoom=zoom)
    torch.manual_seed(0)
    batch = Patches([sample], 1).draw(12, augmented=True)
    for image, to_point in zip(batch.image, batch.to_point_px, strict=True):
        drawn = torch.exp(-to_point.square().sum(0) / (2 * 6**2))
        darkness = 255 - ndimage.gaussian_filter(image.mean(0).numpy(), 2)
        if drawn.max() > 0.9:
            assert darkness[drawn > 0.8].mean() > darkness[drawn < 0.01].mean() + 100
    # One step to the right is one pixel nearer to the same point, whichever way the patch was flipped.
    assert batch.to_point_px[:, 0].diff(dim=2).median() == pytest.approx(-1, abs=1e-3)
    assert batch.to_point_px[:, 1].diff(dim=1).median() == pytest.approx(-1, abs=1e-3)


def test_outlines_count_as_their_centroids():
    labels = np.zeros((20, 20), np.uint16)
    labels[2:6, 4:10] = 7
    sample = Sample(image=np.zeros((20, 20, 3), np.uint8), labels=labels, points_xy=np.array([[15.0, 15.0]]))
    assert centres_of(sample).tolist() == [[15, 15], [7, 4]]


def test_heat_map_loss_is_the_studys_equation_over_known_pixels():
    torch.manual_seed(0)
    logits, to_point, known = torch.randn(2, 1, 8, 8), torch.randn(2, 2, 8, 8) * 7, torch.rand(2, 8, 8) < 0.5
    z, y = logits[:, 0][known], torch.exp(-to_point.square().sum(1) / 98)[known]
    bce = torch.nn.functional.binary_cross_entropy_with_logits(z, y, pos_weight=torch.tensor(2.0))
    expected = 0.3 * bce + 0.7 * ((1 + 10 * y) * (z.sigmoid() - y) ** 2).mean()
    assert HeatmapUNet().loss(logits, Batch(None, to_point, known)) == pytest.approx(expected.item(), rel=1e-5)


def test_minimising_the_box_loss_puts_an_11_pixel_box_on_each_point():
    points = np.array([[41.0, 50.5], [150.3, 97.0]])
    cell_middles = np.moveaxis(np.mgrid[4:224:8, 4:224:8][::-1], 0, -1)
    offsets = points[:, None, None] - cell_middles
    to_point = np.take_along_axis(offsets, np.linalg.norm(offsets, axis=3).argmin(0)[None, ..., None], 0)
    batch = Batch(None, torch.tensor(to_point).float().permute(0, 3, 1, 2), torch.ones(1, 28, 28, dtype=bool))
    network, cells = BoxDetector(), torch.tensor([0.0, 0, 8, 8, 0]).view(1, 5, 1, 1).repeat(1, 1, 28, 28)
    optimiser = torch.optim.Adam([cells.requires_grad_()], 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        network.loss(cells, batch).backward()
        optimiser.step()
    boxes = network.finish(cells.detach())[0].T.numpy()
    expected = [[*point, 11, 11] for point in points for _ in range(4)]
    assert boxes[boxes[:, 4] > 0.5, :4] == pytest.approx(np.array(expected), abs=0.3)


def test_the_encoder_has_the_size_of_efficientnet_b0_and_refuses_other_weights(tmp_path):
    encoder = EfficientNetB0()
    # The published 5,288,548 parameters, less the last convolution with its norm, and the classifier.
    assert sum(each.numel() for each in encoder.parameters()) == 5_288_548 - (320 + 2) * 1280 - 1281 * 1000
    (tmp_path / "w.safetensors").write_bytes(b"<html>")
    with pytest.raises(InputError, match="Download"):
        encoder.load_pretrained(tmp_path / "w.safetensors")


@pytest.mark.parametrize("network", ["heatmap", "boxes"])
def test_a_point_network_is_written_for_the_runtime(tmp_path, monkeypatch, network):
    monkeypatch.setattr(point_training, "_BATCH", 2)
    monkeypatch.setattr(point_training, "_LEAST_EPOCH_STEPS", 1)
    train_on_points(Recipe(network, epochs=1), [marked(0)], [marked(1)], tmp_path / "mine.onnx")
    model = OnnxModel(tmp_path / "mine.onnx", threshold=0.0)
    assert (model.card.name, model.card.decoder, model.card.window_px) == ("mine", network, 224)
    assert len(model.detect(marked(2, 224).image)) > 0


def test_training_stops_five_epochs_after_its_best_and_keeps_that_one(tmp_path, monkeypatch):
    def scripted(network, *_, **__):
        for step, logit in enumerate([3, 1, -1, 2, 0, 0, 0, 0, -3]):
            network.score[-1].weight.data.zero_()
            network.score[-1].bias.data.fill_(logit)
            yield Progress(step, 0, 0, network.eval())

    monkeypatch.setattr(point_training, "_BATCH", 1)
    monkeypatch.setattr(point_training, "train", scripted)
    empty = Sample(image=marked().image, points_xy=np.empty((0, 2)))
    train_on_points(Recipe("boxes"), [marked()], [empty], tmp_path / "m.onnx")
    model = OnnxModel(tmp_path / "m.onnx", threshold=0.0)
    assert (model.card.training["best_epoch"], model.card.training["epochs"]) == (3, 8)
    assert model.detect(marked(2, 224).image).confidence.max() == pytest.approx(1 / (1 + np.exp(3)), abs=1e-3)


def test_leaving_one_out_never_shows_the_scored_image_to_training(monkeypatch):
    samples, folds = [marked(seed, 64) for seed in range(4)], []
    monkeypatch.setattr(point_training, "train_on_points", lambda _, *sets: folds.append(sets[:2]))
    monkeypatch.setattr(point_training, "score_centres", lambda _, sample: Counts(samples.index(sample) + 1))
    images = [samples[:1], samples[1:3], samples[3:]]
    assert [counts.hits for counts in leave_one_out(Recipe("boxes"), images)] == [1, 2 + 3, 4]
    for scored, (training, validation) in zip(images, folds, strict=True):
        assert validation
        assert sorted(map(id, [*scored, *training, *validation])) == sorted(map(id, samples))
    with pytest.raises(InputError, match="three images"):
        next(leave_one_out(Recipe("boxes"), images[:2]))


def test_the_command_trains_and_leaves_one_out_on_a_users_points(tmp_path, monkeypatch):
    monkeypatch.setattr(point_training, "_BATCH", 1)
    monkeypatch.setattr(point_training, "_LEAST_EPOCH_STEPS", 1)
    for seed in range(3):
        sample = marked(seed, 80)
        save_slide(tmp_path / f"{seed}.ome.tif", sample.image)
        save_regions(tmp_path / f"{seed}.geojson", (shapely.MultiPoint(sample.points_xy), None))
    command = ["points", "boxes", str(tmp_path), "--epochs", "1"]
    CliRunner().invoke(app, [*command, "-o", str(tmp_path / "m.onnx")], catch_exceptions=False)
    assert OnnxModel(tmp_path / "m.onnx").card.training["images"] == 2
    table = CliRunner().invoke(app, [*command, "--leave-one-out"], catch_exceptions=False).stdout.splitlines()
    assert [line.split()[:2] for line in table[1:]] == [["0", "4"], ["1", "4"], ["2", "4"], ["all", "12"]]


def test_the_boundary_is_within_two_pixels_of_another_label():
    ids = np.zeros((40, 50), int)
    ids[5:30, 5:22], ids[12:35, 22:44], ids[15:18, 30:33] = 1, 2, 0
    expected = sum((ids == n) * (1 + (ndimage.distance_transform_edt(ids == n) > 2.5)) for n in (1, 2))
    assert (boundary_unet.boundary_classes(torch.tensor(ids)[None, None])[0].numpy() == expected).all()


def test_the_boundary_network_is_seeded(tmp_path):
    labels = ndimage.label(scattered_nuclei(112, 112)[0] > 0.4)[0]
    paths = [tmp_path / run / "m.onnx" for run in "ab"]
    for path in paths:
        boundary_unet.train_boundary_unet(
            [Sample(image=marked().image, labels=labels)], path, Schedule(2, 1e-3), "cpu", 2, 64
        )
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert list(paths[0].parent.iterdir()) == [paths[0]]
    assert OnnxModel(paths[0]).card.training["steps"] == 2
