"""A recipe and the public data in, an ONNX file out."""

import copy
import functools
import hashlib
import logging
from pathlib import Path

import numpy as np
import torch

from qpcell.detectors.onnx.card import Card
from qpcell_export import imagenet
from qpcell_export.feed import Feed, Reader, sets_used
from qpcell_export.network import NucleusNet
from qpcell_export.onnx_file import load_network, save_network
from qpcell_export.public_data import CREDITS, PIXEL_SIZE_UM, training_samples
from qpcell_export.recipes import Recipe
from qpcell_export.training import train

logger = logging.getLogger(__name__)


def rebuild(recipe: Recipe, data: Path, output: Path, work: Path, device: str = "cpu") -> None:
    """Train the recipe's teacher and then its model. Checkpoints in `work` let a stopped run go on."""
    _build(recipe, functools.cache(functools.partial(training_samples, data)), output, work, device)


def card_of(recipe: Recipe) -> Card:
    ancestor = imagenet.REPOSITORY if recipe.from_imagenet else "none"
    training: dict[str, str | int | float] = {
        "ancestor": ancestor,
        "arithmetic": "int8" if recipe.quantised else "float32",
        "seed": recipe.schedule.seed,
        "steps": recipe.schedule.steps,
        "batch": recipe.batch,
        "crop_px": recipe.crop_px,
        "learning_rate": recipe.schedule.learning_rate,
    }
    if recipe.calibration:
        training |= recipe.calibration._asdict()
    if recipe.teacher:
        start = f"{imagenet.REPOSITORY} (ImageNet)" if recipe.teacher.from_imagenet else "random weights"
        training["teacher"] = f"a larger network trained on these data, starting from {start}"
    return Card(
        name=recipe.name,
        description=recipe.description,
        input="rgb" if recipe.channels == 3 else "nuclear",
        pixel_size_um=PIXEL_SIZE_UM / recipe.magnification,
        nucleus_area_px=recipe.nucleus_area_px * recipe.magnification**2,
        stride_px=recipe.shape.stride_px,
        halo_px=recipe.halo_px,
        decoder="star",
        threshold=recipe.threshold,
        training=training,
        training_data=tuple(dict.fromkeys(CREDITS[name] for name in sets_used(recipe))),
        licence="Apache-2.0",
    )


def write_model(network: NucleusNet, recipe: Recipe, feed: Feed, output: Path) -> None:
    """Export a trained network. Training crops serve to check the file and to set the ranges of eight-bit layers."""
    if recipe.calibration:
        network = copy.deepcopy(network)
        network.calibrate(*recipe.calibration)
    torch.manual_seed(recipe.schedule.seed)
    crops = feed.atlas.crop(32, recipe.crop_px)
    example = feed.staining(crops)[0].permute(0, 2, 3, 1).byte().cpu().numpy()
    # Restained crops would widen the ranges, and so coarsen the steps, for colours that are rare on real slides.
    plain = crops.pixels()[0][:, : recipe.channels].permute(0, 2, 3, 1).byte().cpu().numpy()
    save_network(network, card_of(recipe), output, np.vstack(list(example[:8])), plain if recipe.quantised else None)


def _build(recipe: Recipe, read: Reader, output: Path, work: Path, device: str) -> None:
    teacher = None
    if recipe.teacher:
        taught = work / f"{_key(recipe.teacher)}.onnx"
        if not taught.exists():
            _build(recipe.teacher, read, taught, work, device)
        teacher = _placed(load_network(taught)[0], device)
    network, feed = _placed(_untrained(recipe), device), Feed(recipe, read).to(device)
    torch.backends.cudnn.benchmark = True
    run = train(
        network,
        lambda: feed.loss(network, teacher),
        recipe.schedule,
        checkpoint=work / f"{_key(recipe)}.checkpoint",
        report_every=100,
        record=True,
    )
    for progress in run:
        logger.info("%s: step %d of %d, loss %.3f", recipe.name, progress.step, recipe.schedule.steps, progress.loss)
    write_model(progress.average, recipe, feed, output)


def _untrained(recipe: Recipe) -> NucleusNet:
    torch.manual_seed(recipe.schedule.seed)
    network = NucleusNet(recipe.shape, recipe.channels)
    if recipe.from_imagenet:
        imagenet.load_encoder(network, imagenet.download())
    return network


def _placed(network: NucleusNet, device: str) -> NucleusNet:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _key(recipe: Recipe) -> str:
    """A changed recipe must not go on from the old one's checkpoint."""
    return f"{recipe.name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
