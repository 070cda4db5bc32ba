"""What a network is asked to get right on a batch: centres, outlines, confidence and classes."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from qpcell_export.crops import CentreTarget, Crops
from qpcell_export.devices import fast_arithmetic, run_fast
from qpcell_export.network import LEAST_PEAK_LOGIT, RAYS, NucleusNet, Points, peaks

_MARGIN_CELLS = 2
"""At a crop's border too little of a nucleus shows for it to be asked for."""
_CANDIDATES, _NEAR_CENTRES = 56, 40
"""Points per crop: where the network itself would look, and where the nuclei are."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """A teacher's view of a batch. It stands in for labels where there are none, and for `share` of them elsewhere."""

    teacher: NucleusNet
    logits: Tensor
    features: list[Tensor]
    share: float
    outline_share: float
    """The same for rays. It counts only as far as the teacher is sure of a nucleus."""

    @classmethod
    def of(cls, teacher: NucleusNet, image: Tensor, share: float = 0.5, outline_share: float | None = None) -> Self:
        with torch.no_grad():
            logits, features = run_fast(teacher, image)
        return cls(teacher, logits, features, share, share if outline_share is None else outline_share)


def star_loss(
    network: NucleusNet, image: Tensor, crops: Crops, centres: CentreTarget, lesson: Lesson | None = None
) -> Tensor:
    """Return the loss of `network` on `image`, which shows `crops`; `centres` is `crops.centres()`."""
    logits, features = run_fast(network, image)
    interior = F.pad(
        torch.ones_like(logits[:, _MARGIN_CELLS:-_MARGIN_CELLS, _MARGIN_CELLS:-_MARGIN_CELLS]), [_MARGIN_CELLS] * 4
    )
    own, own_rays = (1 - lesson.share, 1 - lesson.outline_share) if lesson else (1.0, 1.0)

    # Small nuclei cover few cells of the map, but count as much as large ones.
    rarity = torch.where(centres.area_px > 0, 100 / centres.area_px.clamp(30, 400), 1)
    heat, weight = centres.heat, centres.known * own * (1 + 2 * centres.heat * rarity)
    centre_loss = _cross_entropy(logits, heat) * weight
    if lesson:
        taught = lesson.logits.sigmoid()
        centre_loss = centre_loss + _cross_entropy(logits, taught) * (1 - centres.known * own) * (1 + taught)
        heat = torch.where(centres.known, heat, taught)

    points, trust = _choose_points(logits.detach(), heat**3 * rarity, interior)
    with fast_arithmetic(image):
        found = network.describe(features, points)
    truth = crops.outlines(points)
    rays = found.rays_px.detach()
    ray_weight = truth.outlined * own_rays * centres.heat[points] * interior[points]
    ray_loss = (1 - _ray_iou(found.rays_px, truth.rays_px)) * ray_weight

    # Rays miss the parts of a nucleus that lie round a corner, so the union comes from its true area.
    shared = _area(torch.minimum(rays, truth.rays_px))
    iou = shared / (_area(rays) + torch.maximum(truth.area_px, shared) - shared)
    hit = torch.where(truth.outlined, _soft_step(iou, 0.5), truth.nucleus.float())
    confidence_loss = _cross_entropy(found.confidence_logits, hit) * truth.known * own

    if lesson:
        with torch.no_grad(), fast_arithmetic(image):
            told = lesson.teacher.describe(lesson.features, points)
        # Far from any centre the teacher's head has never been asked, and its answer means nothing.
        sure = told.confidence_logits.sigmoid() * (2 * (lesson.logits[points] - LEAST_PEAK_LOGIT) + 2).sigmoid()
        told_weight = (1 - truth.outlined * own_rays) * sure * taught[points] * interior[points]
        ray_loss = ray_loss + (1 - _ray_iou(found.rays_px, told.rays_px)) * told_weight
        ray_weight = ray_weight + told_weight
        told_hit = sure * _soft_step(_ray_iou(rays, told.rays_px), 0.55)
        confidence_loss = confidence_loss + _cross_entropy(found.confidence_logits, told_hit) * (1 - truth.known * own)

    loss = 4 * (centre_loss * interior).mean() + 2 * _per(ray_loss, ray_weight) + _per(confidence_loss * trust, trust)
    if found.class_logits is not None:
        classed = (truth.kind >= 0) * centres.heat[points] * interior[points]
        class_loss = F.cross_entropy(found.class_logits, truth.kind.clamp(min=0), reduction="none")
        loss = loss + _per(class_loss * classed, classed)
    return loss


def _choose_points(logits: Tensor, nearness: Tensor, interior: Tensor) -> tuple[Points, Tensor]:
    """Return points for the head, and the weight of each in learning the confidence.

    Only points chosen without a look at the labels have such a weight, so that the confidence is a probability.
    """
    is_peak = peaks(logits) * interior
    race = -torch.rand_like(logits).clamp(min=1e-9).log() + 1e-6
    priority = torch.where(is_peak > 0, 1e9 / race, logits.sigmoid() * interior / race)
    candidates = priority.flatten(1).topk(_CANDIDATES, sorted=False).indices
    near = (nearness * interior / race.flip(1)).flatten(1).topk(_NEAR_CENTRES, sorted=False).indices
    trust = F.pad((0.1 * interior + 0.9 * is_peak).flatten(1).gather(1, candidates), (0, _NEAR_CENTRES))
    cells = torch.cat([candidates, near], 1)
    image = torch.arange(len(cells), device=cells.device)[:, None].expand_as(cells)
    width = logits.shape[2]
    return Points(image.flatten(), cells.flatten() // width, cells.flatten() % width), trust.flatten()


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none")


def _area(rays: Tensor) -> Tensor:
    return rays.square().sum(1) * (math.pi / RAYS)


def _ray_iou(ours: Tensor, theirs: Tensor) -> Tensor:
    return _area(torch.minimum(ours, theirs)) / (_area(torch.maximum(ours, theirs)) + 1e-3)


def _soft_step(iou: Tensor, edge: float) -> Tensor:
    return ((iou - edge) / 0.05).sigmoid()


def _per(weighted: Tensor, weights: Tensor) -> Tensor:
    return weighted.sum() / (weights.sum() + 1)
