"""Training the bundled cascade, and writing it with its thresholds from the val splits."""

import logging
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from qpcell.assays.mitoses.model import MODEL_CLASSES, MitosisModel
from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell.errors import InputError
from qpcell_export.draws import log_uniform
from qpcell_export.mitoses import data as sets
from qpcell_export.mitoses.cascade import PATCH_PX, STRIDE_PX, Cascade, Finder, scaled
from qpcell_export.mitoses.feed import Feed
from qpcell_export.mitoses.scoring import Found, best_offset
from qpcell_export.onnx_file import STAR_OUTPUTS, to_onnx
from qpcell_export.public_data import CREDITS
from qpcell_export.training import Schedule, train

ANCESTOR = "timm/resnet18.a1_in1k"
DATA_CREDITS = tuple(
    msgspec.structs.replace(CREDITS[name], name=CREDITS[name].name.removesuffix(" (pixels only)"))
    for name in (*sets.FIGURE_SETS, *sets.TISSUE_SETS)
)
IMAGENET = DataCredit("ImageNet, through timm's weights", "Apache-2.0", "Wightman et al., arXiv:2110.00476")

logger = logging.getLogger(__name__)


def imagenet_weights(repository: str) -> dict[str, Tensor]:
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise InputError(f"Cannot download {repository} from Hugging Face. Check the network connection.") from error


def rebuild(data: Path, output: Path, steps: int, batch: int, device: str) -> None:
    torch.manual_seed(0)
    feed, network = Feed(sets.pooled(sets.training_slides(data))).to(device), Cascade()
    network.start_from(imagenet_weights(ANCESTOR), frozen=device == "cpu")
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def batch_loss() -> Tensor:
        crops = feed.draw(batch)
        loss, logits = network.loss(crops)
        feed.note(crops, logits)
        return loss

    for progress in train(network, batch_loss, Schedule(steps, 4e-3, 0.02), checkpoint=output.with_suffix(".pt")):
        logger.info("Step %d of %d: loss %.3f", progress.step, steps, progress.loss)
    progress.average.screen = trained_screen(Cascade().screen.to(device), feed, 3 * steps)
    save(progress.average.cpu(), {"steps": steps, "batch": batch, "device": device}, data, output)


def trained_screen(screen: nn.Sequential, feed: Feed, steps: int) -> nn.Sequential:
    """Drawing a crop takes ten times as long as screening it, so each serves often: turned, moved and tinted."""
    batches = (feed.draw(100) for _ in range(min(steps // 8 + 1, 1000)))
    crops, truth = map(
        torch.cat, zip(*((screen[0](each.image).byte(), each.is_figure) for each in batches), strict=True)
    )
    layers, side = screen[1:].to(memory_format=torch.channels_last), PATCH_PX // 2  # type: ignore[call-overload]

    def batch_loss() -> Tensor:
        rows = torch.randint(len(crops), (128,), device=crops.device)
        top, left = torch.randint(1, 4, (2,)).tolist()
        light = crops[rows, :, top : top + side, left : left + side].rot90(int(torch.randint(4, ())), (2, 3)) / 255
        tint = log_uniform(light[:, :, :1, :1], 0.9, 1.1) * log_uniform(light[:, :1, :1, :1], 0.8, 1.25)
        image = (255 * light**tint).contiguous(memory_format=torch.channels_last)
        return F.binary_cross_entropy_with_logits(layers(scaled(image)).flatten(), truth[rows])

    *_, last = train(screen, batch_loss, Schedule(steps, 1e-2))
    return last.average


def save(network: Cascade, recipe: dict[str, str | int | float], data: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.onnx")
        trial.write_bytes(exported(network, recipe))
        model, cases = MitosisModel(trial), sets.figures(data, "mitosis/ami_br", "val")
    figure = best_offset(Found.in_slides(model, sets.fields(data, "val")), Found.in_slides(model, cases))
    # As many val figures are flagged as the pathologists called atypical.
    patches = sets.pooled(cases)
    margin = (len(patches[0].image) - PATCH_PX) // 2
    pixels = torch.from_numpy(np.array([each.image[margin:-margin, margin:-margin] for each in patches]))
    with torch.no_grad():
        logits = network.eval().judge(scaled(pixels.permute(0, 3, 1, 2).float()))[:, 1]
    atypical = -round(logits.quantile(1 - float(np.mean([each.classes for each in patches]))).item(), 2)  # type: ignore[arg-type]
    with written_whole(output) as partial:
        partial.write_bytes(exported(network, recipe, (figure, atypical)))


def exported(network: Cascade, recipe: dict[str, str | int | float], offsets: tuple[float, float] = (0, 0)) -> bytes:
    card = Card(
        name="mitoses/cascade",
        description="Mitotic figures on H&E, for qpcell mitoses.",
        input="rgb",
        pixel_size_um=sets.PIXEL_SIZE_UM,
        stride_px=STRIDE_PX,
        halo_px=80,
        decoder="star",
        threshold=0.05,
        classes=MODEL_CLASSES,
        training={"ancestor": ANCESTOR, **recipe, "figure_offset": offsets[0], "atypical_offset": offsets[1]},
        training_data=(*DATA_CREDITS, IMAGENET),
        licence="Apache-2.0",
    )
    example = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    return to_onnx(Finder(network, offsets), card, example, STAR_OUTPUTS[1:]).SerializeToString()
