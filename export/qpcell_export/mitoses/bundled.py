"""Training the bundled cascade, and writing it with its thresholds from the val splits."""

import logging
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell.assays.mitoses.model import MODEL_CLASSES, MitosisModel
from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell_export import imagenet
from qpcell_export.draws import log_uniform
from qpcell_export.mitoses import cascade
from qpcell_export.mitoses import data as sets
from qpcell_export.mitoses.cascade import PATCH_PX, STRIDE_PX, Finder, Judge, scaled
from qpcell_export.mitoses.feed import CROP_PX, Feed
from qpcell_export.mitoses.scoring import Found, best_offset
from qpcell_export.network import fused
from qpcell_export.onnx_file import STAR_OUTPUTS, check_agreement, to_onnx
from qpcell_export.public_data import CREDITS
from qpcell_export.quantisation import with_eight_bits
from qpcell_export.training import Schedule, train

ANCESTOR = "timm/resnet18.a1_in1k"
DATA_CREDITS = tuple(
    msgspec.structs.replace(CREDITS[name], name=CREDITS[name].name.removesuffix(" (pixels only)"))
    for name in (*sets.FIGURE_SETS, *sets.TISSUE_SETS)
)
IMAGENET = DataCredit("ImageNet, through timm's weights", "Apache-2.0", "Wightman et al., arXiv:2110.00476")
_SCREEN_STEPS_EACH = 2.7
"""For each step of the judge."""

Recipe = dict[str, str | int | float]

logger = logging.getLogger(__name__)


def rebuild(data: Path, output: Path, steps: int, batch: int, device: str) -> None:
    torch.manual_seed(0)
    feed, screen_steps = Feed(sets.pooled(sets.training_slides(data))).to(device), round(_SCREEN_STEPS_EACH * steps)
    screen = trained_screen(feed, screen_steps, device)
    checkpoint = output.with_name(f"{output.name}.{steps}x{batch}.checkpoint")
    judge = trained_judge(feed, steps, batch, checkpoint, device)
    save(screen, judge, {"steps": steps, "batch": batch, "screen_steps": screen_steps, "device": device}, data, output)
    checkpoint.unlink()


def trained_judge(feed: Feed, steps: int, crops: int, checkpoint: Path, device: str) -> Judge:
    judge = Judge()
    judge.start_from(imagenet.download(ANCESTOR))
    judge.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    margin, entropy = (CROP_PX - PATCH_PX) // 2, F.binary_cross_entropy_with_logits

    def batch_loss() -> Tensor:
        batch = feed.draw(crops)
        patches = scaled(batch.image[..., margin:-margin, margin:-margin]).contiguous(memory_format=torch.channels_last)
        figure, atypical = judge(patches).unbind(1)
        feed.note(batch, figure)
        return entropy(figure, batch.is_figure) + 0.7 * entropy(atypical, batch.is_atypical, batch.is_figure)

    for progress in train(judge, batch_loss, Schedule(steps, 4e-3, 0.02), checkpoint=checkpoint):
        logger.info("Step %d of %d: loss %.3f", progress.step, steps, progress.loss)
    return progress.average.cpu()


def trained_screen(feed: Feed, steps: int, device: str) -> nn.Sequential:
    """Drawing a crop takes ten times as long as screening it, so each serves often: turned, moved and tinted."""
    batches = (feed.draw(100) for _ in range(min(steps // 8 + 1, 1000)))
    crops, truth = map(
        torch.cat, zip(*((F.avg_pool2d(each.image, 2).byte(), each.is_figure) for each in batches), strict=True)
    )
    screen, side = cascade.screen().to(device, memory_format=torch.channels_last), PATCH_PX // 2  # type: ignore[call-overload]

    def batch_loss() -> Tensor:
        rows = torch.randint(len(crops), (128,), device=device)
        top, left = torch.randint(1, 4, (2,)).tolist()
        light = crops[rows, :, top : top + side, left : left + side].rot90(int(torch.randint(4, ())), (2, 3)) / 255
        tint = log_uniform(light[:, :, :1, :1], 0.9, 1.1) * log_uniform(light[:, :1, :1, :1], 0.8, 1.25)
        image = (255 * light**tint).contiguous(memory_format=torch.channels_last)
        return F.binary_cross_entropy_with_logits(screen(scaled(image)).flatten(), truth[rows])

    *_, last = train(screen, batch_loss, Schedule(steps, 1e-2))
    return last.average.cpu()


def save(screen: nn.Module, judge: Judge, recipe: Recipe, data: Path, output: Path) -> None:
    cases, learnt = (sets.figures(data, "mitosis/ami_br", split) for split in ("val", "train"))
    calibration = np.vstack([samples[0].image for samples in learnt.values()])[None]
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.onnx")
        trial.write_bytes(exported(Finder(screen, judge, (0, 0)), recipe, calibration))
        model = MitosisModel(trial)
    figure = best_offset(Found.in_slides(model, sets.fields(data, "val")), Found.in_slides(model, cases))
    # As many val figures are flagged as the pathologists called atypical.
    patches = sets.pooled(cases)
    margin = (len(patches[0].image) - PATCH_PX) // 2
    pixels = torch.from_numpy(np.array([each.image[margin:-margin, margin:-margin] for each in patches]))
    with torch.no_grad():
        logits = judge.eval()(scaled(pixels.permute(0, 3, 1, 2).float()))[:, 1]
    atypical = -round(logits.quantile(1 - float(np.mean([each.classes for each in patches]))).item(), 2)  # type: ignore[arg-type]
    with written_whole(output) as partial:
        partial.write_bytes(exported(Finder(screen, judge, (figure, atypical)), recipe, calibration))


def exported(finder: Finder, recipe: Recipe, calibration: np.ndarray) -> bytes:
    """Check the graph on the `calibration` image, [1, y, x, channel], and round the judge for its range there."""
    offsets = finder.offsets
    card = Card(
        name="mitoses/cascade",
        description="Mitotic figures on H&E, for qpcell mitoses.",
        input="rgb",
        pixel_size_um=sets.PIXEL_SIZE_UM,
        stride_px=STRIDE_PX,
        halo_px=cascade.HALO_PX,
        decoder="star",
        threshold=0.05,
        classes=MODEL_CLASSES,
        training={"ancestor": ANCESTOR, **recipe, "figure_offset": offsets[0], "atypical_offset": offsets[1]},
        training_data=(*DATA_CREDITS, IMAGENET),
        licence="Apache-2.0",
    )
    example = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    finder = fused(finder)
    model = to_onnx(finder, card, example, STAR_OUTPUTS[1:])
    check_agreement(finder, model, calibration)
    layers = [node for node in model.graph.node if node.name.startswith("/judge")]
    return with_eight_bits(model, layers, calibration).SerializeToString()
