"""The published method from end to end, beside its baselines, scored on patches as the study scored it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell.assays.mitoses.model import MODEL_CLASSES, STEPS_KEY, StudySteps
from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell.evaluation.scores import Counts, ratio
from qpcell.measure.texture import FEATURES
from qpcell.stains.normalisation import Colours, Method
from qpcell_export import imagenet
from qpcell_export.mitoses import data as sets
from qpcell_export.mitoses.bundled import DATA_CREDITS
from qpcell_export.mitoses.feed import CROP_PX, Feed, look_alikes
from qpcell_export.mitoses.networks import BASELINES, VggFcn, focal_loss
from qpcell_export.mitoses.selection import Discriminant, Values, best_cut, hybrid_search, random_search
from qpcell_export.onnx_file import check_agreement, to_onnx
from qpcell_export.training import Schedule, train

ANCESTOR = "timm/vgg16.tv_in1k"
_IMAGENET = DataCredit("ImageNet, through torchvision's VGG-16", "BSD-3-Clause", "Simonyan and Zisserman, 2014")
MEASURES = ("Accuracy", "F1", "Sensitivity", "Specificity", "FPR", "FNR", "CSI", "BA", "FMI", "MK", "NLR")
Change = Callable[[np.ndarray], np.ndarray]
DEGRADATIONS: dict[str, Change] = {
    "clean": np.asarray,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "noisy": lambda image: np.random.default_rng(0).normal(image, 15).clip(0, 255).astype(np.uint8),
    "JPEG 30": lambda image: np.asarray(
        cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 1)
    ),
}
_BATCH = 16
_LOOK_ALIKES_PER_FIELD = 6
_EVALUATIONS = 1620
_SEARCHES = 5


def measures(called: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return the study's `MEASURES`, by their usual definitions."""
    rejected, misses, false_alarms, hits = np.bincount(2 * called + truth, minlength=4).tolist()
    counts = Counts(hits, false_alarms, misses)
    recall, specificity = counts.recall, ratio(rejected, rejected + false_alarms)
    return [
        *((hits + rejected) / len(truth), counts.f1, recall, specificity, 1 - specificity, 1 - recall),
        ratio(hits, hits + false_alarms + misses),
        (recall + specificity) / 2,
        (counts.precision * recall) ** 0.5,
        counts.precision + ratio(rejected, rejected + misses) - 1,
        ratio(1 - recall, specificity),
    ]


def run_study(
    data: Path, output: Path, method: Method, seconds: float, every: int, device: str
) -> Iterator[tuple[str, str, list[float]]]:
    """Train each network for `seconds` of processor time, on one in `every` slides, and write the method to `output`.

    Yields a method, a degradation, and the measures on patches of MiDeSeC's test fields.
    """
    torch.manual_seed(0)
    slides = list(sets.training_slides(data).values())[::every]
    steps = StudySteps(Colours.of(np.vstack([each.image for each in max(slides[:20], key=len)]), method), [], 0)
    samples = []
    for slide in slides:
        colours = Colours.of(np.concatenate([each.image[::2, ::2].reshape(-1, 3) for each in slide]), method)
        samples += [replace(each, image=steps.prepared(colours, each.image)) for each in slide]
    feed = Feed(samples).to(device)
    val, val_truth = _patches(sets.fields(data, "val"), steps, np.asarray)
    tests = {name: _patches(sets.fields(data, "test"), steps, change) for name, change in DEGRADATIONS.items()}
    sets_of_patches, truth = [val, *(patches for patches, _ in tests.values())], tests["clean"][1]

    def rows(name: str, scores: list[Values]) -> Iterator[tuple[str, str, list[float]]]:
        cut = best_cut(scores[0], val_truth)[1]
        for degradation, each in zip(tests, scores[1:], strict=True):
            yield name, degradation, measures(each > cut, truth)

    batch = feed.draw(2000)
    crops = batch.image.permute(0, 2, 3, 1).byte().contiguous().cpu().numpy()
    discriminant = Discriminant(_features(crops), batch.is_figure.cpu().numpy() > 0)
    features = [_features(each) for each in sets_of_patches]

    def cost(point: Values) -> float:
        return -best_cut(features[0] @ discriminant.weights(point), val_truth)[0]

    yield from rows("All 150 features", [each @ discriminant.weights(np.ones(FEATURES)) for each in features])
    for name, search in (("Random search", random_search), ("Jellyfish and Walrus", hybrid_search)):
        points = [search(cost, FEATURES, _EVALUATIONS, np.random.default_rng(seed)) for seed in range(_SEARCHES)]
        weights = discriminant.weights(best := min(points, key=cost))
        name += f", {(best > 0.5).sum()} features (val F1 {-cost(best):.2f})"
        yield from rows(name, [each @ weights for each in features])

    network = VggFcn()
    network.start_from(imagenet.download(ANCESTOR), frozen=device == "cpu")
    fitted, crops_seen = _fitted(network.to(device), feed, seconds)
    logits = [_logits(fitted, each, device) for each in sets_of_patches]
    yield from rows(f"VGG-16 FCN, {crops_seen} crops", logits)
    joined = [own + each @ weights for own, each in zip(logits, features, strict=True)]
    yield from rows("VGG-16 FCN with the selected features", joined)
    steps = StudySteps(steps.reference, weights.tolist(), -best_cut(joined[0], val_truth)[1])
    with written_whole(output) as partial:
        partial.write_bytes(exported(fitted.cpu(), steps, crops_seen, val[:1]))

    for name, build in BASELINES.items():
        fitted, crops_seen = _fitted(build().to(device), feed, seconds)
        yield from rows(f"{name}, {crops_seen} crops", [_logits(fitted, each, device) for each in sets_of_patches])


class _HeatMap(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network(imagenet.standardised(image.permute(0, 3, 1, 2).float())).sigmoid()


def exported(network: nn.Module, steps: StudySteps, crops_seen: int, example: np.ndarray) -> bytes:
    """Check the graph on `example`, [1, y, x, channel]."""
    card = Card(
        name="vgg16-fcn",
        input="rgb",
        pixel_size_um=sets.PIXEL_SIZE_UM,
        stride_px=32,
        halo_px=224,
        decoder="heatmap",
        threshold=0.3,
        min_diameter_um=7.5,
        classes=MODEL_CLASSES[:1],
        training={"ancestor": ANCESTOR, "crops": crops_seen, STEPS_KEY: msgspec.json.encode(steps).decode()},
        training_data=(*DATA_CREDITS, _IMAGENET),
    )
    heat_map = _HeatMap(network)
    model = to_onnx(heat_map, card, torch.from_numpy(example), ["heat"])
    check_agreement(heat_map, model, example)
    return model.SerializeToString()


def _patches(fields: sets.Slides, steps: StudySteps, change: Change) -> tuple[np.ndarray, np.ndarray]:
    """Return each field's figures and some of its other nuclei at random, and which are figures."""
    patches, truth, rng = [], [], np.random.default_rng(0)
    for field in sets.pooled(fields):
        others, figures = look_alikes(field, rng), np.asarray(field.points_xy)
        image = change(field.image)
        colours = Colours.of(image[::4, ::4], steps.reference.method)
        for xy in np.vstack([figures, rng.choice(others[others[:, 2] > 1, :2], _LOOK_ALIKES_PER_FIELD, replace=False)]):
            patch = np.asarray(cv2.getRectSubPix(image, (CROP_PX, CROP_PX), np.floor(xy) - 0.5), np.uint8)
            patches.append(steps.prepared(colours, patch))
        truth += [True] * len(figures) + [False] * _LOOK_ALIKES_PER_FIELD
    return np.array(patches), np.array(truth)


def _features(patches: np.ndarray) -> Values:
    return np.vstack([StudySteps.features(patch, np.full((1, 2), CROP_PX / 2)) for patch in patches])


def _fitted(network: nn.Module, feed: Feed, seconds: float) -> tuple[nn.Module, int]:
    """Return the trained network, and how many crops it saw."""

    def batch_loss() -> Tensor:
        batch = feed.draw(_BATCH)
        logits = network(imagenet.standardised(batch.image))
        if isinstance(network, VggFcn):
            return focal_loss(logits, batch.figure_px)
        return F.binary_cross_entropy_with_logits(logits.flatten(), batch.is_figure)

    batch_loss().backward()  # the first step is slow, and no guide to the rest
    began = time.process_time()
    batch_loss().backward()
    steps = max(1, round(seconds / max(time.process_time() - began, 1e-3)))
    frozen = not next(network.parameters()).requires_grad
    rate = 1e-2 if frozen else 1e-4 if isinstance(network, VggFcn) else 1e-3
    *_, last = train(network, batch_loss, Schedule(steps, rate, muon=False))
    return last.average, steps * _BATCH


@torch.no_grad()
def _logits(network: nn.Module, patches: np.ndarray, device: str) -> Values:
    """Of a map, the centre counts."""
    parts = torch.from_numpy(patches).to(device).permute(0, 3, 1, 2).float().split(32)
    maps = torch.cat([network(imagenet.standardised(part)) for part in parts])
    return maps[:, 0, maps.shape[2] // 2, maps.shape[3] // 2].double().cpu().numpy()
