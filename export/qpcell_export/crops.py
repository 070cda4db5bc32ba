"""Random crops and their targets, made on the training device with no shape that depends on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qpcell_export.draws import chance, log_uniform, uniform
from qpcell_export.network import CELL_PX, RAYS, Points
from qpcell_export.samples import POINT_RADIUS_PX, Sample

_OVERHANG_PX = 12
"""How far crops reach beyond an image, to show nuclei cut by its edge."""
_RAY_STEPS = 24
_CENTRE_WIDTH = 0.8
"""Of the centre target, in standard deviations of the nucleus's own pixels."""


class Instances(NamedTuple):
    """Nuclei of the atlas, in the pixels of their sample. The precision is the inverse of the covariance."""

    x: Tensor
    y: Tensor
    precision_xx: Tensor
    precision_xy: Tensor
    precision_yy: Tensor
    area: Tensor
    reach: Tensor
    outlined: Tensor
    kind: Tensor
    """The class index, or -1."""


class Atlas(nn.Module):
    """All samples end to end in flat buffers. Move it with `.to(device)`."""

    pixels: Tensor
    ids: Tensor
    instances: Tensor
    starts: Tensor
    sizes: Tensor
    zooms: Tensor
    shares: Tensor

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        planes, tables, count = [], [np.array([[0, 0, 1, 0, 1, 1, 0, 0, -1]])], 0
        for sample in samples:
            ids = sample.instances()
            tables.append(_instance_table(sample, ids))
            planes.append(np.where(ids > 0, ids + count, ids).ravel())
            count += len(tables[-1])
        channels = max(sample.image.shape[2] for sample in samples)
        pixels = [np.broadcast_to(s.image, (*s.image.shape[:2], channels)).reshape(-1, channels) for s in samples]
        weights = np.array([sample.weight for sample in samples], np.float64)
        buffers = {
            "pixels": np.concatenate(pixels),
            "ids": np.concatenate(planes),
            "instances": np.concatenate(tables, dtype=np.float32),
            "starts": np.cumsum([0, *map(len, planes[:-1])]),
            "sizes": np.array([sample.image.shape[1::-1] for sample in samples], np.float32),
            "zooms": np.array([sample.zoom for sample in samples], np.float32),
            "shares": (weights.cumsum() / weights.sum())[:-1].astype(np.float32),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values))

    def crop(self, count: int, side_px: int, scaling: float = 1.4) -> Crops:
        """Draw turned, mirrored and stretched crops, enlarged or reduced by up to `scaling` and now and then more."""
        like = self.zooms.new_empty(count)
        sample = torch.searchsorted(self.shares, torch.rand_like(like))
        scale = log_uniform(like, 1 / scaling, scaling) ** torch.where(chance(like, 0.1), 2, 1) * self.zooms[sample]
        turns = uniform(like, 0, 4)
        # Slides have upright edges, so half of the crops keep them so.
        angle = torch.where(chance(like, 0.5), turns.floor(), turns) * (math.pi / 2)
        stretch = log_uniform(like, scaling**-0.4, scaling**0.4)
        across, down = scale * stretch * torch.where(chance(like, 0.5), 1, -1), scale / stretch
        cos, sin = angle.cos(), angle.sin()
        matrix = torch.stack([cos * across, -sin * down, sin * across, cos * down], 1)
        size = self.sizes[sample]
        room = (size / 2 - scale[:, None] * (side_px / 2 - _OVERHANG_PX)).clamp(min=0)
        middle = size / 2 + room * uniform(room, -1, 1)
        return Crops(self, sample, matrix, middle, side_px)

    def locate(self, sample: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the index of the pixel nearest to each position, and whether it lies in the image."""
        width, height = self.sizes[sample].unbind(-1)
        column, row = torch.minimum(x.clamp(min=0), width - 1), torch.minimum(y.clamp(min=0), height - 1)
        index = self.starts[sample] + row.long() * width.long() + column.long()
        return index, (x >= 0) & (y >= 0) & (x < width) & (y < height)

    def ids_at(self, sample: Tensor, x: Tensor, y: Tensor) -> Tensor:
        index, inside = self.locate(sample, x, y)
        return self.ids[index] * inside

    def look_up(self, ids: Tensor) -> Instances:
        return Instances(*self.instances[ids.clamp(min=0)].unbind(-1))


class CentreTarget(NamedTuple):
    """One value per cell of the centre map."""

    heat: Tensor
    """A Gaussian with each nucleus's own covariance, zero outside it."""
    known: Tensor
    area_px: Tensor
    """Of the nucleus there, or 0."""


class OutlineTarget(NamedTuple):
    """One row per point."""

    rays_px: Tensor
    area_px: Tensor
    nucleus: Tensor
    outlined: Tensor
    known: Tensor
    kind: Tensor


@dataclass(frozen=True, eq=False)
class Crops:
    """Where a batch lies in the atlas. Pixels and targets are read through the same mapping, so they stay aligned."""

    atlas: Atlas
    sample: Tensor
    matrix: Tensor
    middle: Tensor
    side_px: int

    def pixels(self) -> tuple[Tensor, Tensor]:
        """Return [crop, channel, y, x] in 0..255, and [crop, 1, y, x] which is true within the image."""
        sample, x, y = self._grid(1)
        left, top = (x - 0.5).floor(), (y - 0.5).floor()
        across, down = (x - 0.5 - left)[..., None], (y - 0.5 - top)[..., None]
        a, b, c, d = (
            self.atlas.pixels[self.atlas.locate(sample, left + dx, top + dy)[0]].float()
            for dy in (0, 1)
            for dx in (0, 1)
        )
        image = a.lerp(b, across).lerp(c.lerp(d, across), down)
        return image.permute(0, 3, 1, 2).contiguous(), self.atlas.locate(sample, x, y)[1][:, None]

    def outline_ids(self) -> Tensor:
        """Return [crop, 1, y, x]: a different number in each outlined nucleus, and 0 elsewhere."""
        ids = self.atlas.ids_at(*self._grid(1)).clamp(min=0)
        return (ids * (self.atlas.instances[:, Instances._fields.index("outlined")][ids] > 0))[:, None]

    def centres(self) -> CentreTarget:
        sample, x, y = self._grid(CELL_PX)
        ids = self.atlas.ids_at(sample, x, y)
        own = self.atlas.look_up(ids)
        dx, dy = x - own.x, y - own.y
        squared = own.precision_xx * dx * dx + 2 * own.precision_xy * dx * dy + own.precision_yy * dy * dy
        heat = (squared / (-2 * _CENTRE_WIDTH**2)).exp() * (ids > 0)
        return CentreTarget(heat, ids >= 0, own.area / self._pixel_area()[:, None, None] * (ids > 0))

    def outlines(self, points: Points) -> OutlineTarget:
        """Measure the nucleus under each point by walking along its rays."""
        sample, (xx, xy, yx, yy) = self.sample[points.image], self.matrix[points.image].unbind(1)
        x, y = self._to_sample(points.image, *points.centres_px().unbind(1))
        ids = self.atlas.ids_at(sample, x, y)
        own = self.atlas.look_up(ids)
        angles = torch.arange(RAYS, device=x.device) * (2 * math.pi / RAYS)
        dx = xx[:, None] * angles.cos() + xy[:, None] * angles.sin()
        dy = yx[:, None] * angles.cos() + yy[:, None] * angles.sin()
        step = (own.reach + torch.hypot(x - own.x, y - own.y))[:, None] / torch.hypot(dx, dy) / _RAY_STEPS
        along = torch.arange(_RAY_STEPS, device=x.device) + 0.5
        walk_x, walk_y = (at[:, None, None] + (d * step)[..., None] * along for at, d in ((x, dx), (y, dy)))
        rays = (self.atlas.ids_at(sample[:, None, None], walk_x, walk_y) == ids[:, None, None]).sum(2) * step
        area = own.area / self._pixel_area()[points.image]
        return OutlineTarget(rays, area, ids > 0, own.outlined > 0, ids >= 0, own.kind.long())

    def _pixel_area(self) -> Tensor:
        xx, xy, yx, yy = self.matrix.unbind(1)
        return (xx * yy - xy * yx).abs()

    def _grid(self, cell_px: int) -> tuple[Tensor, Tensor, Tensor]:
        steps = (torch.arange(self.side_px // cell_px, device=self.sample.device) + 0.5) * cell_px
        crop = torch.arange(len(self.sample), device=self.sample.device)[:, None, None]
        return self.sample[crop], *self._to_sample(crop, steps, steps[:, None])

    def _to_sample(self, crop: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        xx, xy, yx, yy = self.matrix[crop].unbind(-1)
        x, y, (middle_x, middle_y) = x - self.side_px / 2, y - self.side_px / 2, self.middle[crop].unbind(-1)
        return middle_x + xx * x + xy * y, middle_y + yx * x + yy * y


def _instance_table(sample: Sample, ids: np.ndarray) -> np.ndarray:
    """Return one row of `Instances` for each label and each point."""
    outlines = 0 if sample.labels is None else int(sample.labels.max())
    count = outlines + (0 if sample.points_xy is None else len(sample.points_xy))
    rows, columns = np.nonzero(ids > 0)
    owner, x, y = ids[rows, columns] - 1, columns + 0.5, rows + 0.5
    area = np.bincount(owner, minlength=count).clip(1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, count) / area

    centre_x, centre_y = mean(x), mean(y)
    if sample.points_xy is not None:
        centre_x[outlines:], centre_y[outlines:] = sample.points_xy.T
    dx, dy = x - centre_x[owner], y - centre_y[owner]
    blur = 0.7 * sample.zoom**2  # so that the smallest nucleus still lights a cell of the map
    xx, xy, yy = mean(dx * dx) + blur, mean(dx * dy), mean(dy * dy) + blur
    xx[outlines:], yy[outlines:], xy[outlines:] = *[(POINT_RADIUS_PX * sample.zoom / 2) ** 2] * 2, 0
    reach = np.zeros(count)
    np.maximum.at(reach, owner, np.hypot(dx, dy) + 1)
    precision = np.array([yy, -xy, xx]) / (xx * yy - xy * xy)
    kinds = np.full(count, -1) if sample.classes is None else sample.classes
    return np.column_stack([centre_x, centre_y, *precision, area, reach, np.arange(count) < outlines, kinds])
