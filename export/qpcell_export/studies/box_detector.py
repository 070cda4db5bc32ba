"""A small one-stage, anchor-free detector in the manner of YOLO, for a box of one size around each nucleus."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell_export.network import Convolution, Residual
from qpcell_export.studies.patches import Batch

_BOX_PX = 11.0
_WIDTHS = (16, 32, 64, 96, 128)
"""At strides 2 to 32."""
_DEPTHS = (1, 2, 2, 1)
_NEAR_PX = 8.0
"""Cells this near to a point, in x and in y, predict its box: four of them, unless another point is nearer."""
_BOX_WEIGHT = 2.0


class _CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and half go round them (Wang et al., 2020)."""

    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        self.through = nn.Sequential(Convolution(inputs, half, 1), *(Residual(half, half) for _ in range(depth)))
        self.round = Convolution(inputs, half, 1)
        self.join = Convolution(outputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.through(x), self.round(x)], 1))


class BoxDetector(nn.Module):
    """All boxes are small, so only the finest of YOLO's three heads is here."""

    cell_px = 8

    def __init__(self) -> None:
        super().__init__()
        self.stem = Convolution(3, _WIDTHS[0], stride=2)
        self.backbone = nn.ModuleList(
            nn.Sequential(Convolution(before, width, stride=2), _CrossStage(width, width, depth))
            for before, width, depth in zip(_WIDTHS, _WIDTHS[1:], _DEPTHS, strict=False)
        )
        self.neck = nn.ModuleList(
            _CrossStage(_WIDTHS[level + 1] + _WIDTHS[level], _WIDTHS[level], 1) for level in (3, 2)
        )
        width = _WIDTHS[2]
        self.box, self.score = (
            nn.Sequential(Convolution(width, width), Convolution(width, width), nn.Conv2d(width, outputs, 1))
            for outputs in (4, 1)
        )

    def forward(self, image: Tensor) -> Tensor:
        """Turn pixels in 0..255 into [patch, 5, row, column]: each cell's offset to its box, the size, and a logit."""
        x = self.stem(image * (1 / 255))
        features = [x := stage(x) for stage in self.backbone][:-1]
        for stage in self.neck:
            x = stage(torch.cat([F.interpolate(x, scale_factor=2.0), features.pop()], 1))
        box, score = self.box(x).float(), self.score(x).float()
        return torch.cat([box[:, :2] * (self.cell_px / 2), box[:, 2:].sigmoid() * (2 * _BOX_PX), score - 2], 1)

    def finish(self, cells: Tensor) -> Tensor:
        """Return what the `boxes` decoder reads: [patch, (x, y, width, height, score), box]."""
        y, x = ((torch.arange(side) + 0.5) * self.cell_px for side in cells.shape[2:])
        planes = [cells[:, 0] + x, cells[:, 1] + y[:, None], cells[:, 2], cells[:, 3], cells[:, 4].sigmoid()]
        return torch.stack(planes, 1).flatten(2)

    def loss(self, cells: Tensor, batch: Batch) -> Tensor:
        """Distance IoU (Zheng et al., 2020) for the boxes, and cross-entropy for the scores."""
        near = batch.to_point_px.abs().amax(1) < _NEAR_PX
        size, apart = cells[:, 2:4], (cells[:, :2] - batch.to_point_px).abs().clamp(max=4 * _BOX_PX)
        shared = torch.minimum((size + _BOX_PX) / 2 - apart, size.clamp(max=_BOX_PX))
        hull = size + _BOX_PX - shared
        overlap = shared[:, 0].clamp(min=0) * shared[:, 1].clamp(min=0)
        iou = overlap / (size[:, 0] * size[:, 1] + _BOX_PX**2 - overlap)
        box_loss = 1 - iou + apart.square().sum(1) / hull.square().sum(1)
        score_loss = F.binary_cross_entropy_with_logits(cells[:, 4], near.float(), reduction="none")
        return (_BOX_WEIGHT * box_loss * near + score_loss * (batch.known | near)).sum() / near.sum().clamp(min=1)
