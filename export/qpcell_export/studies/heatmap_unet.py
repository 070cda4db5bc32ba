"""The Ki-67 study's U-Net: an EfficientNet-B0 encoder, and a heat map with a Gaussian on each nucleus."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell_export.imagenet import standardised
from qpcell_export.network import Convolution
from qpcell_export.studies.efficientnet import WIDTHS, EfficientNetB0
from qpcell_export.studies.patches import Batch

_SIGMA_PX = 7.0
_BCE_SHARE, _MSE_SHARE, _PEAK_EMPHASIS = 0.3, 0.7, 10.0
_POSITIVE_WEIGHT = 2.0
"""The study weights the positive class, but does not say by how much."""
_DECODER_WIDTHS = (256, 128, 64, 32, 16)


class HeatmapUNet(nn.Module):
    cell_px = 1

    def __init__(self) -> None:
        super().__init__()
        self.encoder = EfficientNetB0()
        below, beside = (WIDTHS[-1], *_DECODER_WIDTHS[:-1]), (*WIDTHS[-2::-1], 0)
        self.decoder = nn.ModuleList(
            nn.Sequential(Convolution(inputs + skip, width), Convolution(width, width))
            for inputs, skip, width in zip(below, beside, _DECODER_WIDTHS, strict=True)
        )
        self.head = nn.Conv2d(_DECODER_WIDTHS[-1], 1, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        """Turn [patch, channel, y, x] pixels in 0..255 into logits of the same size."""
        *skips, x = self.encoder(standardised(image))
        for stage in self.decoder:
            x = F.interpolate(x, scale_factor=2.0)
            x = stage(torch.cat([x, skips.pop()], 1) if skips else x)
        return self.head(x).float()

    def finish(self, logits: Tensor) -> Tensor:
        """Return what the `heatmap` decoder reads."""
        return logits.sigmoid()

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The study's equation 1, over the pixels that are known."""
        logits, heat = logits[:, 0], (batch.to_point_px.square().sum(1) / (-2 * _SIGMA_PX**2)).exp()
        cross_entropy = _POSITIVE_WEIGHT * heat * F.softplus(-logits) + (1 - heat) * F.softplus(logits)
        squared_error = (1 + _PEAK_EMPHASIS * heat) * (logits.sigmoid() - heat).square()
        total = _BCE_SHARE * cross_entropy + _MSE_SHARE * squared_error
        return (total * batch.known).sum() / batch.known.sum().clamp(min=1)
