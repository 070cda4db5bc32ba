"""The mitosis study's fully convolutional VGG-16, and the four classifiers that it was compared with."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell_export.network import Convolution, Residual

_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
_DISC_PX = 16


def _upsampling(factor: int) -> nn.Module:
    """A transposed convolution that starts as bilinear interpolation."""
    layer = nn.ConvTranspose2d(1, 1, 2 * factor, factor, factor // 2, bias=False)
    tent = 1 - (torch.arange(2 * factor) - factor + 0.5).abs() / factor
    layer.weight.data.copy_(torch.outer(tent, tent))
    return layer


def _scoring(inputs: int) -> nn.Module:
    layer = nn.Conv2d(inputs, 1, 1)
    nn.init.zeros_(layer.weight)
    layer.bias.data.fill_(-0.3)  # type: ignore[union-attr]
    return nn.Sequential(nn.BatchNorm2d(inputs, affine=False), layer)


class VggFcn(nn.Module):
    """Scores from the former fully connected layers are enlarged, and joined by those of poolings 4, 3 and 2."""

    def __init__(self) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for widths in _STAGES:
            for width in widths:
                self.features.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()])
                inputs = width
            self.features.append(nn.MaxPool2d(2))
        self.connected = nn.Sequential(Convolution(512, 512), Convolution(512, 512, 1), _scoring(512))
        self.skips = nn.ModuleList(map(_scoring, (512, 256, 128)))
        self.enlarge = nn.ModuleList(map(_upsampling, (2, 2, 2, 4)))

    def start_from(self, vgg16: dict[str, Tensor], frozen: bool) -> None:
        self.features.load_state_dict({key: vgg16[f"features.{key}"] for key in self.features.state_dict()})
        self.features.requires_grad_(not frozen)

    def forward(self, x: Tensor) -> Tensor:
        """Return a logit for each pixel, [image, 1, y, x]."""
        pooled = []
        for layer in self.features:
            x = layer(x)
            if isinstance(layer, nn.MaxPool2d):
                pooled.append(x)
        scores = self.connected(x)
        for enlarge, skip, features in zip(self.enlarge, self.skips, pooled[3:0:-1], strict=False):
            scores = enlarge(scores) + skip(features)
        return self.enlarge[-1](scores)


def focal_loss(logits: Tensor, figure_px: Tensor) -> Tensor:
    """Against a disc around each crop's figure, with a gamma of 2. Discs are rare, and count three times."""
    steps = torch.arange(logits.shape[-1], device=logits.device) + 0.5 - logits.shape[-1] / 2
    x, y = figure_px[:, :, None, None, None].unbind(1)
    disc = (torch.hypot(steps - x, steps[:, None] - y) < _DISC_PX).float()
    entropy = F.binary_cross_entropy_with_logits(logits, disc, reduction="none")
    return ((0.25 + 0.5 * disc) * (1 - (-entropy).exp()) ** 2 * entropy).mean()


class _Fire(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.squeeze = Convolution(inputs, outputs // 8, 1)
        self.expand = nn.ModuleList(Convolution(outputs // 8, outputs // 2, kernel) for kernel in (1, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x)
        return torch.cat([expand(x) for expand in self.expand], 1)


def _classifier(width: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, 1, 1))


def _pool() -> nn.Module:
    return nn.MaxPool2d(3, 2, 1)


def _resnet() -> nn.Module:
    widths = pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
    return _classifier(512, Convolution(3, 64, 7, 2), _pool(), *(Residual(a, b, b // a) for a, b in widths))


def _squeezenet() -> nn.Module:
    fires = [_Fire(a, b) for a, b in pairwise((64, 128, 128, 256, 256, 384, 384, 512, 512))]
    return _classifier(512, Convolution(3, 64, 3, 2), _pool(), *fires[:2], _pool(), *fires[2:4], _pool(), *fires[4:])


def _alexnet() -> nn.Module:
    early = Convolution(3, 64, 11, 4), _pool(), Convolution(64, 192, 5), _pool()
    late = [Convolution(a, b) for a, b in pairwise((192, 384, 256, 256))]
    return _classifier(1024, *early, *late, _pool(), Convolution(256, 1024, 2), Convolution(1024, 1024, 1))


def _mobilenet() -> nn.Module:
    layers: list[nn.Module] = [Convolution(3, 32, 3, 2)]
    for a, b in pairwise((32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)):
        depthwise = nn.Conv2d(a, a, 3, 2 if 32 < a < b else 1, 1, groups=a, bias=False)
        layers += [depthwise, nn.BatchNorm2d(a), nn.ReLU(), Convolution(a, b, 1)]
    return _classifier(1024, *layers)


BASELINES: dict[str, Callable[[], nn.Module]] = {
    "ResNet-18": _resnet,
    "SqueezeNet 1.1": _squeezenet,
    "AlexNet": _alexnet,
    "MobileNet v1": _mobilenet,
}
"""Each gives one logit for a crop, [image, 1, 1, 1]."""
