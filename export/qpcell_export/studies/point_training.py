"""The Ki-67 study's protocol: 50 epochs of 16 patches a step, early stopping, and leaving one image out."""

import copy
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell.errors import InputError
from qpcell.evaluation.scores import Counts, score_points
from qpcell.pipeline.detection import detect
from qpcell_export.devices import run_fast
from qpcell_export.public_data import PIXEL_SIZE_UM
from qpcell_export.samples import HIT_DISTANCE_UM, Sample
from qpcell_export.studies.box_detector import BoxDetector
from qpcell_export.studies.heatmap_unet import HeatmapUNet
from qpcell_export.studies.patches import PATCH_PIXEL_UM, PATCH_PX, Batch, Patches, centres_of
from qpcell_export.studies.saving import save
from qpcell_export.training import Schedule, train

PointNetwork = HeatmapUNet | BoxDetector

_BATCH, _PATIENCE = 16, 5
_LEAST_EPOCH_STEPS = 10
"""A few small images fill only one batch, and 50 steps would teach nothing."""
_MOST_VALIDATION_BATCHES = 16
_HELD_OUT_EVERY = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    network: Literal["heatmap", "boxes"]
    encoder: Path | None = None
    """The heat-map network's ImageNet weights. Without them it starts from random ones."""
    epochs: int = 50
    seed: int = 0
    device: str = "cpu"


def held_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return the images to learn from, and those that decide when to stop."""
    if len(samples) < 2:
        raise InputError("Early stopping needs an image of its own. Give at least two labelled images or regions.")
    return [s for index, s in enumerate(samples) if index % _HELD_OUT_EVERY != 1], list(samples[1::_HELD_OUT_EVERY])


def train_on_points(
    recipe: Recipe,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    path: Path,
    data: Sequence[DataCredit] = (),
) -> None:
    """Write the network of the epoch with the least loss on `validation`."""
    torch.manual_seed(recipe.seed)
    network: PointNetwork = HeatmapUNet() if recipe.network == "heatmap" else BoxDetector()
    if isinstance(network, HeatmapUNet) and recipe.encoder:
        network.encoder.load_pretrained(recipe.encoder)
    network.to(recipe.device)
    patches, unseen = (Patches(samples, network.cell_px).to(recipe.device) for samples in (training, validation))
    checks = [unseen.draw(_BATCH, augmented=False) for _ in range(min(unseen.count // 8 + 1, _MOST_VALIDATION_BATCHES))]

    def loss(weights: PointNetwork, batch: Batch) -> Tensor:
        return weights.loss(run_fast(weights, batch.image), batch)

    steps = max(math.ceil(patches.count / _BATCH), _LEAST_EPOCH_STEPS)
    is_heatmap = recipe.network == "heatmap"
    rate, decay = (1e-3, 1e-3) if is_heatmap else (4e-3, 0.05)
    schedule = Schedule(steps * recipe.epochs, rate, decay, muon=not is_heatmap, seed=recipe.seed)
    epochs = train(
        network, lambda: loss(network, patches.draw(_BATCH, augmented=True)), schedule, report_every=steps, record=True
    )
    best, best_epoch, least = network, 0, math.inf
    for epoch, progress in enumerate(epochs, 1):
        unseen_loss = sum(loss(progress.average, batch).item() for batch in checks) / len(checks)
        logger.info("Epoch %d: loss %.4f, on held-out images %.4f", epoch, progress.loss, unseen_loss)
        if unseen_loss < least:
            best, best_epoch, least = copy.deepcopy(progress.average), epoch, unseen_loss
        elif epoch - best_epoch >= _PATIENCE:
            break

    card = Card(
        name=path.stem,
        description="U-Net with an EfficientNet-B0 encoder" if is_heatmap else "One-stage detector of fixed-size boxes",
        input="rgb",
        pixel_size_um=PATCH_PIXEL_UM,
        stride_px=32,
        halo_px=32,
        window_px=PATCH_PX,
        decoder=recipe.network,
        threshold=0.5,
        min_diameter_um=20 * PATCH_PIXEL_UM,
        training={
            "start": "ImageNet" if is_heatmap and recipe.encoder else "random",
            "images": len(training),
            "steps_per_epoch": steps,
            "epochs": epoch,
            "best_epoch": best_epoch,
            "seed": recipe.seed,
        },
        training_data=tuple(data),
    )
    save(best, card, path, checks[0].image[:1])


def leave_one_out(recipe: Recipe, images: Sequence[Sequence[Sample]]) -> Iterator[Counts]:
    """Score each image, given as its regions, with a network that neither learnt from it nor stopped by it."""
    if len(images) < 3:
        raise InputError(f"Leaving one image out needs at least three images, not {len(images)}.")
    with tempfile.TemporaryDirectory() as folder:
        for index, regions in enumerate(images):
            path = Path(folder, f"fold-{index + 1}.onnx")
            others = [region for image in (*images[index + 1 :], *images[:index]) for region in image]
            train_on_points(recipe, *held_out(others), path)
            yield sum((score_centres(path, region) for region in regions), Counts())


def score_centres(model: Path, sample: Sample) -> Counts:
    """Match what `qpcell.detect` finds in the labelled part of an image with its points."""
    size_um = PIXEL_SIZE_UM / sample.zoom
    nuclei = detect(
        sample.image, model=model, stain="hdab", pixel_size_um=size_um, nuclei_only=True, measurements=False
    )
    found, marked = (
        xy if sample.labelled is None else xy[sample.labelled[*xy.astype(int).T[::-1]]]
        for xy in (nuclei.table().geometry.centroids(), centres_of(sample))
    )
    return score_points(found, marked, HIT_DISTANCE_UM / size_um)
