"""The bundled model: a tiny network screens every 2 µm of tissue, and a ResNet judges what it finds."""

import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell_export.mitoses.feed import CROP_PX, Batch
from qpcell_export.network import Convolution, Residual

PATCH_PX = 56
STRIDE_PX = 8
LEAST_SCREEN_LOGIT = 2.25
"""Each half unit lower lets through 40 % more candidates, which take most of the time."""
RADIUS_PX = 30.0
"""Of the circle around a figure. A weaker candidate within it is the same cell, such as the other half of anaphase."""
_LEAST_SECOND_LOOK_LOGIT = 1.0
_PULL_PX = 12
_RAYS = 24
_BLOCKS = ("1.0", "1.1", "2.0", "2.1", "3.0")
_PARTS = {"conv1": "first.conv", "bn1": "first.norm", "conv2": "second.conv", "bn2": "second.norm"}
_PARTS |= {"downsample.0": "shortcut.conv", "downsample.1": "shortcut.norm"}


def _unpadded(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def scaled(image: Tensor) -> Tensor:
    return (image - 127.5) * (1 / 64)


class Cascade(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.screen = nn.Sequential(
            nn.AvgPool2d(2),
            *_unpadded(3, 16, 4, 2),
            *_unpadded(16, 32, 3, 2),
            *_unpadded(32, 48, 3),
            *_unpadded(48, 48, 3),
            *_unpadded(48, 32, 2),
            nn.Conv2d(32, 1, 1),
        )
        self.stem = nn.Sequential(Convolution(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(
            Residual(64, 64), Residual(64, 64), Residual(64, 128, 2), Residual(128, 128), Residual(128, 256, 2)
        )
        self.head = nn.Linear(256, 2)

    def start_from(self, resnet18: dict[str, Tensor], frozen: bool) -> None:
        """Copy timm's weights. Leaving the stem and the first stage `frozen` saves a third of each step."""
        state = {}
        for key, value in resnet18.items():
            part, _, field = key.rpartition(".")
            if part in _PARTS:
                state[f"stem.0.{_PARTS[part].removeprefix('first.')}.{field}"] = value
            elif (found := re.fullmatch(r"layer(\d\.\d)\.(.+)", part)) and found[1] in _BLOCKS:
                state[f"blocks.{_BLOCKS.index(found[1])}.{_PARTS[found[2]]}.{field}"] = value
        self.load_state_dict(self.state_dict() | state)
        for early in (self.stem, self.blocks[:2]):
            early.requires_grad_(not frozen)

    def judge(self, patches: Tensor) -> Tensor:
        """Return two logits for each scaled patch: that it is a figure, and that the figure is atypical."""
        return self.head(self.blocks(self.stem(patches)).mean((2, 3))).float()

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the judge's loss and its logits."""
        margin = (CROP_PX - PATCH_PX) // 2
        patches = scaled(batch.image[..., margin:-margin, margin:-margin]).contiguous(memory_format=torch.channels_last)
        figure, atypical = self.judge(patches).unbind(1)
        entropy = F.binary_cross_entropy_with_logits
        return entropy(figure, batch.is_figure) + 0.7 * entropy(atypical, batch.is_atypical, batch.is_figure), figure


class Finder(nn.Module):
    """The ONNX graph: one uint8 image [1, y, x, channel] in, one row per candidate out, for the `star` decoder."""

    def __init__(self, cascade: Cascade, offsets: tuple[float, float] = (0.0, 0.0)) -> None:
        """The `offsets` are added to the judge's logits, to move each decision to a probability of 0.5."""
        super().__init__()
        self.cascade, self.offsets = cascade, offsets

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        margin = (PATCH_PX - STRIDE_PX) // 2
        padded = F.pad(image, (0, 0, margin, margin, margin, margin), value=255)
        screened = self.cascade.screen(scaled(padded.permute(0, 3, 1, 2).float()))
        is_peak = screened >= F.max_pool2d(screened, 5, 1, 2).clamp(min=LEAST_SCREEN_LOGIT)
        corners = _with_spare(is_peak[0, 0].nonzero()) * STRIDE_PX
        corners = (corners + _way_to_dark(_patches(padded, corners))).clamp(min=0)
        corners = corners.minimum(torch._shape_as_tensor(padded)[1:3] - PATCH_PX)
        patches = _patches(padded, corners)

        first = self.cascade.judge(patches)
        likely = _with_spare((first[:-1, 0] > _LEAST_SECOND_LOOK_LOGIT).nonzero())[:, 0]
        chosen = patches[likely]
        turned = torch.cat([chosen.flip(2, 3), chosen.transpose(2, 3).flip(2), chosen.transpose(2, 3).flip(3)])
        logits = (first[likely] + self.cascade.judge(turned).reshape(3, -1, 2).sum(0)) / 4
        figure, atypical = (logits[:-1] + torch.tensor(self.offsets)).sigmoid().unbind(1)
        centres_px = corners[likely[:-1]].flip(1).float() + STRIDE_PX / 2
        rays_px = torch.ones_like(figure)[:, None] * torch.full((_RAYS,), RADIUS_PX)
        return centres_px, rays_px, figure, torch.stack([1 - atypical, atypical], 1)


def _patches(image: Tensor, corners: Tensor) -> Tensor:
    rows, columns = (corners[..., None] + torch.arange(PATCH_PX)).unbind(1)
    pixels = image.reshape(-1, 3).index_select(0, (rows[:, :, None] * image.shape[2] + columns[:, None]).flatten())
    return scaled(pixels.reshape(-1, PATCH_PX, PATCH_PX, 3).permute(0, 3, 1, 2).float())


def _way_to_dark(patches: Tensor) -> Tensor:
    """Return (down, right) to the middle of the nearby chromatin. The screen is often 10 px off, which matters."""
    steps, light = torch.arange(PATCH_PX) - (PATCH_PX - 1) / 2, patches.mean(1)
    near = (-(steps**2 + steps[:, None] ** 2) / (2 * _PULL_PX**2)).exp()
    dark = F.relu(light.mean((1, 2), keepdim=True) - light) ** 2 * near + 1e-6
    way = (torch.stack([dark.sum(2), dark.sum(1)], 1) * steps).sum(2) / dark.sum((1, 2))[:, None]
    return way.round().clamp(-_PULL_PX, _PULL_PX).long()


def _with_spare(rows: Tensor) -> Tensor:
    """Add a row of zeros, to be dropped later: not every device can run a convolution on an empty batch."""
    return F.pad(rows, (0, 0, 0, 1))
