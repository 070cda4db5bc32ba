import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import onnxruntime  # noqa: E402

import qpcell  # noqa: E402
from qpcell.assays.mitoses.model import StudySteps  # noqa: E402
from qpcell.stains.normalisation import Colours  # noqa: E402
from qpcell_export.mitoses import bundled, cascade, networks, selection, study  # noqa: E402
from qpcell_export.mitoses.feed import Feed  # noqa: E402
from qpcell_export.onnx_file import to_onnx  # noqa: E402
from qpcell_export.samples import Sample  # noqa: E402
from tests.tissue import brightfield, save_slide  # noqa: E402


def test_crops_have_the_figure_where_they_say():
    torch.manual_seed(0)
    tissue = brightfield(96, 96, spacing_um=10)[0].clip(120)
    patch = tissue.copy()
    patch[42:54, 42:54] = 0
    figure = Sample(image=patch, points_xy=np.array([[48.0, 48.0]]), classes=np.array([1]))
    batch = Feed([figure, Sample(image=tissue)]).draw(40)
    seen = (batch.figure_px.abs() < 30).all(1)
    x, y = (batch.figure_px[seen] + 32).long().T
    assert batch.image[seen].mean(1)[range(len(x)), y, x].max() < 50
    assert ((batch.figure_px.norm(dim=1) < 10) == batch.is_figure.bool()).all()
    assert (batch.is_atypical == batch.is_figure).all()


def test_a_crowd_of_candidates_lowers_the_odds_of_each():
    """Both networks are replaced: the screen sees dark cells, and the judge gives every patch one logit."""
    screen, judge = torch.nn.Conv2d(3, 1, 28, 4), torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 56**2, 2))
    for weights in (*screen.parameters(), *judge.parameters()):
        weights.data.zero_()
    screen.weight.data[..., 12:16, 12:16], judge[1].bias.data[0] = -0.1, 5
    crowd, alone = [(100, 100), (148, 100), (100, 148)], (300, 100)
    image = torch.full((1, 240, 400, 3), 255, dtype=torch.uint8)
    for x, y in (*crowd, alone):
        image[:, y - 4 : y + 4, x - 4 : x + 4] = 0
    with torch.no_grad():
        xy, _, probability, _ = cascade.Finder(screen, judge, (-5, 0))(image)
    found = dict(zip(map(tuple, xy.tolist()), probability.tolist(), strict=True))
    assert found == pytest.approx({alone: 1 / 2} | dict.fromkeys(crowd, 1 / 4))


@pytest.fixture
def finder():
    """Random networks that find some candidates."""
    torch.manual_seed(0)
    screen, judge = cascade.screen().half().float(), cascade.Judge()
    screen[-1].bias.data.fill_(8)
    judge[-1].bias.data.fill_(4)
    judge[-1].weight.data *= 5
    return cascade.Finder(screen, judge, (-2.5, -4)).eval()


@pytest.mark.parametrize(("part", "shift"), [("screen", -20), ("judge", 1)])
def test_a_graph_that_loses_candidates_or_misjudges_them_is_not_written(finder, monkeypatch, part, shift):
    def faulty(module, *arguments):
        module = copy.deepcopy(module)
        getattr(module, part)[-1].bias.data += shift
        return to_onnx(module, *arguments)

    monkeypatch.setattr(bundled, "to_onnx", faulty)
    with pytest.raises(qpcell.QpcellError, match="disagree"):
        bundled.exported(finder, {}, brightfield(120, 104)[0][None])


def test_the_eight_bit_file_gives_the_candidates_of_pytorch(finder):
    image = brightfield(120, 104)[0][None]
    with torch.no_grad():
        expected = finder(torch.from_numpy(image))
    content = bundled.exported(finder, {}, image)
    found = onnxruntime.InferenceSession(content).run(None, {"image": image})
    assert len(found[0]) > 2
    assert len(content) < 2e6
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs.numpy(), abs=0.01)


def test_the_hybrid_beats_random_search_on_a_shifted_bowl_at_no_more_cost():
    best, calls = np.random.default_rng(1).uniform(0.2, 0.8, 10), []

    def cost(point):
        calls.append(point)
        return float(((point - best) ** 2).sum())

    found = selection.hybrid_search(cost, 10, 1500, np.random.default_rng(0))
    assert len(calls) <= 1500
    assert cost(found) < cost(selection.random_search(cost, 10, 1500, np.random.default_rng(0))) / 5


def test_the_measures_of_a_known_table():
    called, truth = np.repeat([[True, True, False, False], [True, False, True, False]], [6, 2, 4, 8], axis=1)
    expected = [0.7, 2 / 3, 0.6, 0.8, 0.2, 0.4, 0.5, 0.7, 0.45**0.5, 0.75 + 2 / 3 - 1, 0.5]
    assert study.measures(called, truth) == pytest.approx(expected)
    assert selection.best_cut(np.array([4.0, 3, 2, 2, 2, 2]), np.array([1, 1, 1, 0, 0, 0]) > 0) == (0.8, 2.5)


def test_the_networks_give_a_logit_for_each_crop_or_pixel():
    with torch.device("meta"):
        crops = torch.zeros(2, 3, 64, 64)
        assert {build()(crops).shape for build in networks.BASELINES.values()} == {(2, 1, 1, 1)}
        assert networks.VggFcn()(crops).shape == (2, 1, 64, 64)


def test_the_assay_runs_the_steps_on_a_study_card(tmp_path):
    darkness = torch.nn.Conv2d(3, 1, 9, padding=4)
    darkness.weight.data.fill_(-1 / 81)
    darkness.bias.data.fill_(1)
    reference, nuclei = brightfield(256, 256, pixel_um=0.25)
    faded = save_slide(tmp_path / "s.ome.tif", brightfield(256, 256, strength=0.45, pixel_um=0.25)[0], 0.25)
    for weight, count in ((0.0, len(nuclei)), (-1.0, 0)):
        weights = [0.0] * 88 + [weight] + [0.0] * 61  # on the area
        model = tmp_path / f"{count}.onnx"
        model.write_bytes(
            study.exported(darkness, StudySteps(Colours.of(reference, "macenko"), weights, 0), 0, reference[None])
        )
        assert qpcell.mitoses(faded, model=model, stain="he", keep_poor_quality=True)["mitoses"] == count
