"""The HER2 study's U-Net: background, boundary or inside, for each pixel of the nuclear channel."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell.detectors.onnx.hematoxylin import HematoxylinChannel
from qpcell_export.crops import Atlas
from qpcell_export.devices import run_fast
from qpcell_export.draws import chance, constant, log_uniform, uniform
from qpcell_export.network import Convolution, Residual
from qpcell_export.optics import blur
from qpcell_export.public_data import PIXEL_SIZE_UM
from qpcell_export.samples import Sample
from qpcell_export.staining import Staining
from qpcell_export.studies.saving import save
from qpcell_export.training import Schedule, train

SETS = ("he/nuinsseg", "he/tnbc", "he/dsb2018", "fluo/dsb2018", "fluo/bsst265")
LEARNING_RATE = 4e-3

_PIXEL_UM = 0.25
_WIDTHS = (32, 48, 64, 128)
"""At strides 2 to 16. Nothing runs at full resolution, where a convolution would cost most."""
_CLASS_WEIGHTS = (1.0, 1.5, 1.0)
_FLUORESCENCE_SHARE = 0.3

logger = logging.getLogger(__name__)


class BoundaryUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([nn.Sequential(Convolution(1, _WIDTHS[0], 4, 2), Convolution(*_WIDTHS[:1] * 2))])
        self.down.extend(nn.Sequential(Convolution(a, b, stride=2), Residual(b, b)) for a, b in pairwise(_WIDTHS))
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(_WIDTHS))
        self.up = nn.ModuleList(Convolution(width, width) for width in _WIDTHS[:-1])
        self.head = nn.Conv2d(_WIDTHS[0], 3 * 2**2, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Turn [crop, 1, y, x] pixels in 0..255 into three logits for each."""
        x = (image - 64) * (1 / 64)
        features = [x := stage(x) for stage in self.down]
        for level in reversed(range(len(self.up))):
            x = self.up[level](features[level] + F.interpolate(self.narrow[level](x), scale_factor=2.0))
        return F.pixel_shuffle(self.head(x), 2).float()

    def finish(self, logits: Tensor) -> Tensor:
        """Return what the `boundary` decoder reads."""
        return logits.softmax(1)


def boundary_classes(ids: Tensor) -> Tensor:
    """Turn [crop, 1, y, x] labels into 0 for background, 1 within two pixels of a nucleus's edge, and 2 inside."""
    signed = torch.cat([ids, -ids], 1).float()
    extremes = torch.maximum(F.max_pool2d(signed, (3, 5), 1, (1, 2)), F.max_pool2d(signed, (5, 3), 1, (2, 1)))
    return (ids[:, 0] > 0) * (1 + (extremes == signed).all(1))


def train_boundary_unet(
    samples: Sequence[Sample],
    path: Path,
    schedule: Schedule,
    device: str,
    batch: int,
    crop_px: int,
    data: Sequence[DataCredit] = (),
) -> None:
    """Learn from outlined samples, brightfield ones through their haematoxylin. A stopped run goes on."""
    torch.manual_seed(schedule.seed)
    samples = _nuclear(samples)
    atlas, staining = Atlas(samples).to(device), Staining(samples, channels=1).to(device)
    network = BoundaryUNet().to(device)

    def batch_loss() -> Tensor:
        crops = atlas.crop(batch, crop_px)
        ids = crops.outline_ids()
        logits = run_fast(network, _with_signals(staining(crops)[0], ids))
        return F.cross_entropy(logits, boundary_classes(ids), constant(_CLASS_WEIGHTS, ids.device))

    checkpoint = path.with_name(f"{path.name}.{schedule.steps}x{batch}x{crop_px}-{schedule.seed}.checkpoint")
    for progress in train(network, batch_loss, schedule, checkpoint=checkpoint, report_every=200, record=True):
        logger.info("Step %d: loss %.4f", progress.step, progress.loss)
    card = Card(
        name=path.stem,
        description="Background, boundary and inside U-Net for a nuclear stain, or the haematoxylin of brightfield.",
        input="nuclear",
        reads_hematoxylin=True,
        pixel_size_um=_PIXEL_UM,
        nucleus_area_px=520,
        stride_px=2 ** len(_WIDTHS),
        halo_px=128,
        decoder="boundary",
        threshold=0.5,
        training={
            "start": "random",
            "images": len(samples),
            "steps": progress.step,
            "batch": batch,
            "crop_px": crop_px,
            "seed": schedule.seed,
        },
        training_data=tuple(data),
        licence="Apache-2.0",
    )
    save(progress.average, card, path, staining(atlas.crop(1, crop_px))[0])
    checkpoint.unlink()


def _nuclear(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples as the runtime would show them, weighted so that brightfield is most of every batch."""
    totals = {count: sum(s.weight for s in samples if s.image.shape[2] == count) for count in (1, 3)}
    shares = {1: _FLUORESCENCE_SHARE, 3: 1 - _FLUORESCENCE_SHARE}
    converted = []
    for sample in samples:
        image, channels = sample.image, sample.image.shape[2]
        converted.append(
            replace(
                sample,
                image=HematoxylinChannel.fitted_to([image], "he")(image) if channels == 3 else image,
                zoom=sample.zoom * _PIXEL_UM / PIXEL_SIZE_UM,
                stain="fluorescence",
                weight=sample.weight * shares[channels] / totals[channels],
            )
        )
    return converted


def _with_signals(image: Tensor, ids: Tensor) -> Tensor:
    """Hybridisation signals show in the nuclear channel: silver as bright dots, red chromogen as holes."""
    each = image[:, :1, :1, :1]
    density = chance(each, 0.3) * ((ids > 0) + 0.03) * log_uniform(each, 0.003, 0.04)
    bright, dark = (blur((torch.rand_like(image) < density * share) * 1.0, uniform(each, 0.8, 2)) for share in (1, 0.4))
    image = image * uniform(each, 0.4, 1).where(density.amax((2, 3), True) > 0, 1)
    return (image * (1 - dark * uniform(each, -10, 15).clamp(min=0)) + bright * uniform(each, 500, 3000)).clamp(0, 255)
