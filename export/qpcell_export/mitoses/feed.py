"""Batches of crops centred on figures and on look-alikes, in which nothing but the centre tells the two apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from qpcell.stains.normalisation import Colours
from qpcell_export.crops import Atlas, Crops
from qpcell_export.draws import chance, log_uniform, uniform
from qpcell_export.samples import Sample
from qpcell_export.staining import Staining

CROP_PX = 64
_CLEAR_PX = 27
"""Anything nearer to a figure's point may be part of it."""
_EDGE_PX = 16
_JITTER_PX = 4.5
_SHARES = (0.33, 0.36, 0.31)
"""Of a batch: figures, their neighbours, and places in tissue without figures."""


class Batch(NamedTuple):
    image: Tensor
    """[crop, channel, y, x] in 0..255."""
    is_figure: Tensor
    is_atypical: Tensor
    place: Tensor
    figure_px: Tensor
    """(x, y) from the crop's middle to its sample's figure; far away if there is none."""


def look_alikes(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Return (x, y, darkness) of the dark spots away from figures, and of some places at random."""
    smooth = cv2.GaussianBlur(-np.log((sample.image[::2, ::2, 0] + 8.0).astype(np.float32)), (0, 0), 2.5)
    darkness = (smooth - smooth.mean()) / (smooth.std() + 0.05)
    inner = np.zeros(smooth.shape, np.float32)
    inner[_EDGE_PX // 2 : -_EDGE_PX // 2, _EDGE_PX // 2 : -_EDGE_PX // 2] = 1
    peaks = (darkness > 0.3) & (darkness * inner == cv2.dilate(darkness * inner, np.ones((7, 7))))
    y, x = np.nonzero((peaks | (rng.random(smooth.shape) < 0.001)) & (inner > 0))
    places = np.column_stack([2 * x + 0.5, 2 * y + 0.5, darkness[y, x]])
    for point in () if sample.points_xy is None else sample.points_xy:
        places = places[np.hypot(*(places[:, :2] - point).T) > _CLEAR_PX * sample.zoom]
    return places


def _with_colours_swapped(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    """Give most unmarked images the colours of a run of patches, and some such runs the colours of an image."""
    patches = [sample for sample in samples if _is_marked(sample)]
    runs = [patches[start : start + 12] for start in range(0, len(patches), 12)]
    sides = runs, [[sample] for sample in samples if not _is_marked(sample)]
    colours = [[Colours.of(np.vstack([s.image[::3, ::3] for s in run]), "reinhard") for run in side] for side in sides]
    swapped = []
    for side, own, others, share in zip(sides, colours, colours[::-1], (0.1, 0.85), strict=True):
        for run, before in zip(side, own, strict=True):
            after, swap = others[rng.integers(len(others))], rng.random() < share
            swapped += [replace(s, image=before.changed_to(after, s.image)) for s in run] if swap else run
    return swapped


def _is_marked(sample: Sample) -> bool:
    return sample.points_xy is not None and len(sample.points_xy) > 0


@dataclass(frozen=True, eq=False)
class _MirroredCrops(Crops):
    """Each crop is mirrored at the sides of a box, given as distances from its middle."""

    before: Tensor
    after: Tensor

    def pixels(self) -> tuple[Tensor, Tensor]:
        return self._pixels

    @cached_property
    def _pixels(self) -> tuple[Tensor, Tensor]:
        return super().pixels()

    def _to_sample(self, crop: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        low, high = (self.middle - self.before)[crop], (self.middle + self.after)[crop]
        xy = torch.stack(super()._to_sample(crop, x, y), -1)
        xy = low + (high - (high - xy).abs() - low).abs()
        return xy[..., 0], xy[..., 1]


class Feed(nn.Module):
    """Draws look-alikes more often the more they trouble the network. Move it with `.to(device)`.

    A figure's neighbours lie near the edge of its small patch, where the crop has to be mirrored. Every other crop
    is mirrored likewise, and the sets swap colours, or the network would learn where a crop came from.
    """

    places: Tensor
    hardness: Tensor
    figures_xy: Tensor

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        rng = np.random.default_rng(0)
        samples = _with_colours_swapped(samples, rng)
        kinds: list[list[np.ndarray]] = [[], [], []]
        for index, sample in enumerate(samples):
            if marked := _is_marked(sample):
                kinds[0].append(np.insert(np.column_stack([sample.points_xy, sample.classes]), 0, index, 1))  # type: ignore[list-item]
            kinds[1 if marked else 2].append(np.insert(look_alikes(sample, rng), 0, index, 1))
        tables = [torch.from_numpy(np.concatenate(kind, dtype=np.float32)) for kind in kinds]
        self._bounds = np.cumsum([0, *map(len, tables)]).tolist()
        self.register_buffer("places", torch.cat(tables), persistent=False)
        self.register_buffer("hardness", 0.01 + 0.03 * self.places[:, 3].clamp(0, 3) ** 3, persistent=False)
        points = [np.ravel(each.points_xy)[:2] if _is_marked(each) else (-1e4, -1e4) for each in samples]  # type: ignore[arg-type]
        self.register_buffer("figures_xy", torch.from_numpy(np.array(points, np.float32)), persistent=False)
        plain = [replace(sample, points_xy=None, classes=None) for sample in samples]
        self.atlas, self.staining = Atlas(plain), Staining(plain, 3, plain[::4])

    def draw(self, count: int) -> Batch:
        figures, neighbours, others = (round(count * share) for share in _SHARES)
        place = torch.cat([self._pick(0, figures), self._pick(1, neighbours), self._pick(2, others)])
        sample, middle = self.places[place, 0].long(), self.places[place, 1:3]
        like = middle[:, 0]
        angle, scale = uniform(like, 0, 2 * math.pi), log_uniform(like, 0.82, 1.22) * self.atlas.zooms[sample]
        across = scale * log_uniform(like, 0.92, 1.08) * torch.where(chance(like, 0.5), 1, -1)
        cos, sin = angle.cos(), angle.sin()
        matrix = torch.stack([cos * across, -sin * scale, sin * across, cos * scale], 1)

        room = torch.cat([middle, self.atlas.sizes[sample] - middle], 1)
        order = torch.arange(len(place), device=place.device)
        is_neighbour = (order >= figures) & (order < figures + neighbours)
        room = room.minimum(room[torch.where(is_neighbour, order, figures + order % neighbours)]) - 0.5
        shift = uniform(middle, -_JITTER_PX, _JITTER_PX)
        crops = _MirroredCrops(
            self.atlas, sample, matrix, middle + shift, CROP_PX, room[:, :2] + shift, room[:, 2:] - shift
        )
        is_figure = (order < figures).float()
        # At full strength the restaining hides the chromosomes, so it is blended with the original.
        image = crops.pixels()[0].lerp(self.staining(crops)[0], uniform(like, 0, 0.8)[:, None, None, None])
        dx, dy = (self.figures_xy[sample] - crops.middle).unbind(1)
        figure_px = torch.stack([(cos * dx + sin * dy) / across, (cos * dy - sin * dx) / scale], 1)
        return Batch(image, is_figure, self.places[place, 3] * is_figure, place, figure_px)

    def note(self, batch: Batch, logits: Tensor) -> None:
        """A look-alike that the network is sure of is likely a figure that nobody marked, so doubt counts most."""
        probability = logits.detach().float().sigmoid()
        self.hardness[batch.place] = 0.5 * self.hardness[batch.place] + 0.005 + probability * (1 - probability) * 2

    def _pick(self, kind: int, count: int) -> Tensor:
        first, last = self._bounds[kind : kind + 2]
        weights = self.hardness[first:last]
        total = (weights if kind else torch.ones_like(weights)).cumsum(0)
        return first + torch.searchsorted(total[:-1], torch.rand(count, device=total.device) * total[-1])
