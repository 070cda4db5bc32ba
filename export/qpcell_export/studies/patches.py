"""Patches of images whose nuclei are marked by points, and the Ki-67 study's augmentation of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from qpcell_export.crops import Atlas, Crops
from qpcell_export.draws import chance, constant, log_uniform, uniform
from qpcell_export.optics import blur, mix_channels
from qpcell_export.public_data import PIXEL_SIZE_UM
from qpcell_export.samples import Sample

PATCH_PX = 224
PATCH_PIXEL_UM = 0.25
"""The scale at which the study's least diameter of a nucleus, 20 pixels, is 5 µm."""

_FAR_PX = 1e4
_LUMA = (0.299, 0.587, 0.114)
# The cross product with the grey axis: the generator of turns of hue.
_AROUND_GREY = tuple(map(tuple, np.cross(np.eye(3), np.full(3, 3**-0.5)).tolist()))


class Batch(NamedTuple):
    image: Tensor
    """[patch, channel, y, x] in 0..255."""
    to_point_px: Tensor
    """[patch, 2, row, column]: x and y from each cell of the network's output to the nearest point."""
    known: Tensor
    """[patch, row, column]: whether every nucleus there is marked."""


class Patches(nn.Module):
    """Draws patches from anywhere in the samples. Move it with `.to(device)`."""

    nearest_xy: Tensor

    def __init__(self, samples: Sequence[Sample], cell_px: int) -> None:
        super().__init__()
        finer = [replace(s, zoom=s.zoom * PATCH_PIXEL_UM / PIXEL_SIZE_UM).reduced(1.5) for s in samples]
        areas_px = [s.image[..., 0].size / s.zoom**2 for s in finer]
        self.atlas = Atlas([replace(s, weight=area) for s, area in zip(finer, areas_px, strict=True)])
        self.register_buffer("nearest_xy", torch.from_numpy(np.concatenate([_nearest_points(s) for s in finer])))
        self.cell_px = cell_px
        self.count = math.ceil(sum(areas_px) / PATCH_PX**2)
        """How many patches the samples would be cut into."""

    def draw(self, count: int, *, augmented: bool) -> Batch:
        """Patches overhang their image as windows overhang a slide, and show white there as those do."""
        atlas = self.atlas
        sample = torch.searchsorted(atlas.shares, torch.rand(count, device=atlas.shares.device))
        size = atlas.sizes[sample]
        middle = size * torch.rand_like(size)
        step = atlas.zooms[sample, None] * torch.where(chance(size, 0.5 * augmented), -1, 1)
        matrix = torch.diag_embed(step).flatten(1)
        image, inside = Crops(atlas, sample, matrix, middle, PATCH_PX).pixels()
        image = torch.where(inside, augment(image) if augmented else image, 255).expand(-1, 3, -1, -1)

        cells = (torch.arange(PATCH_PX // self.cell_px, device=size.device) + 0.5) * self.cell_px - PATCH_PX / 2
        x, y = (middle[..., None] + step[..., None] * cells).unbind(1)
        x, y = torch.broadcast_tensors(x[:, None, :], y[:, :, None])
        index, inside = atlas.locate(sample[:, None, None], x, y)
        to_point = (self.nearest_xy[index].permute(0, 3, 1, 2) - torch.stack([x, y], 1)) / step[..., None, None]
        return Batch(image, to_point, (atlas.ids[index] >= 0) | ~inside)


def centres_of(sample: Sample) -> np.ndarray:
    """Return the sample's points, and the centroids of its outlines."""
    centres = [np.empty((0, 2)) if sample.points_xy is None else sample.points_xy]
    if sample.labels is not None:
        y, x = np.nonzero(sample.labels)
        _, owner, areas = np.unique(sample.labels[y, x], return_inverse=True, return_counts=True)
        centres.append(np.column_stack([np.bincount(owner, axis + 0.5) / areas for axis in (x, y)]))
    return np.concatenate(centres)


def augment(image: Tensor) -> Tensor:
    """Jitter brightness, contrast, saturation and hue; then blur half of the patches, and add noise to half."""
    each = image[:, :1, :1, :1]
    image = image.expand(-1, 3, -1, -1) * uniform(each, 0.8, 1.2)
    grey = (image * constant(_LUMA, image.device)[:, None, None]).sum(1, keepdim=True)
    image = grey.lerp(image, uniform(each, 0.8, 1.2))
    image = grey.mean((2, 3), keepdim=True).lerp(image, uniform(each, 0.8, 1.2))
    angle, axis = uniform(each[:, 0], -0.3, 0.3), constant(_AROUND_GREY, image.device)
    turn = torch.eye(3, device=image.device) + angle.sin() * axis + (1 - angle.cos()) * (axis @ axis)
    image = blur(mix_channels(image, turn), torch.where(chance(each, 0.5), uniform(each, 0.01, 2), 0.01))
    return (image + torch.randn_like(image) * 255 * log_uniform(each, 0.01, 0.2) * chance(each, 0.5)).clamp(0, 255)


def _nearest_points(sample: Sample) -> np.ndarray:
    points = np.vstack([centres_of(sample), [-_FAR_PX, -_FAR_PX]])  # so that an empty image has one too
    pixels = np.indices(sample.image.shape[:2])[::-1].reshape(2, -1).T + 0.5
    return points[KDTree(points).query(pixels)[1]].astype(np.float32)
