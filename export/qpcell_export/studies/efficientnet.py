"""The encoder of EfficientNet-B0 (Tan and Le, 2019), which takes timm's weights."""

import re
from pathlib import Path

import safetensors.torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell.errors import InputError

WEIGHTS_URL = "https://huggingface.co/timm/efficientnet_b0.ra_in1k/resolve/main/model.safetensors"
WIDTHS = (32, 24, 40, 112, 320)
"""Of the features at strides 2 to 32."""

# Width, kernel, stride and blocks of each stage.
_STAGES = ((16, 3, 1, 1), (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3), (192, 5, 2, 4), (320, 3, 1, 1))
_FEATURE_STAGES = (1, 2, 4, 6)
_EXPANSION = 6


class _Excitation(nn.Module):
    """Weighs channels by their mean over the whole input, so every output depends on where the window lies."""

    def __init__(self, width: int, reduced: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(width, reduced, 1), nn.Conv2d(reduced, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv_expand(F.silu(self.conv_reduce(F.adaptive_avg_pool2d(x, 1)))).sigmoid()


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, expansion: int) -> None:
        super().__init__()
        width = inputs * expansion
        self.conv_pw = nn.Conv2d(inputs, width, 1, bias=False) if expansion > 1 else None
        self.bn1 = nn.BatchNorm2d(width) if expansion > 1 else nn.Identity()
        self.conv_dw = nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.se = _Excitation(width, inputs // 4)
        self.conv_pwl = nn.Conv2d(width, outputs, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = x if self.conv_pw is None else F.silu(self.bn1(self.conv_pw(x)))
        y = self.bn3(self.conv_pwl(self.se(F.silu(self.bn2(self.conv_dw(y))))))
        return x + y if self.residual else y


class EfficientNetB0(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = WIDTHS[0]
        self.conv_stem, self.bn1 = nn.Conv2d(3, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width)
        self.blocks = nn.ModuleList()
        for outputs, kernel, stride, count in _STAGES:
            first = _Block(width, outputs, kernel, stride, _EXPANSION if self.blocks else 1)
            rest = (_Block(outputs, outputs, kernel, 1, _EXPANSION) for _ in range(count - 1))
            self.blocks.append(nn.Sequential(first, *rest))
            width = outputs

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [x := F.silu(self.bn1(self.conv_stem(x)))]
        for index, stage in enumerate(self.blocks):
            x = stage(x)
            if index in _FEATURE_STAGES:
                features.append(x)
        return features

    def load_pretrained(self, path: Path) -> None:
        try:
            weights = safetensors.torch.load_file(path)
            self.load_state_dict({name: weights[_name_in_timm(name)] for name in self.state_dict()})
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} does not hold EfficientNet-B0's weights. Download {WEIGHTS_URL}") from error


def _name_in_timm(name: str) -> str:
    """The first block has no expansion, and timm numbers its layers accordingly."""
    renamed = {"bn2": "bn1", "bn3": "bn2", "conv_pwl": "conv_pw"}
    return re.sub(r"(?<=^blocks\.0\.0\.)\w+", lambda layer: renamed.get(layer[0], layer[0]), name)
