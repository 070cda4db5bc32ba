"""The same tissue under other stains: other laboratories' H&E, immunostains, in situ hybridisation and DAPI."""

import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qpcell.stains.deconvolution import DAB, HEMATOXYLIN
from qpcell_export.crops import Crops
from qpcell_export.draws import chance, constant, log_uniform, smooth_field, uniform
from qpcell_export.optics import blur, degrade, mix_channels
from qpcell_export.samples import Sample, Stain

# Optical densities of red, green and blue. This eosin is Ruifrok and Johnston's, which is purer than QuPath's.
_PALE_BLUE = (0.85, 0.50, 0.08)
_EOSIN = (0.07, 0.99, 0.11)
_STAINS = tuple(zip(HEMATOXYLIN, _EOSIN, DAB, strict=True))
_UNMIX = tuple(map(tuple, np.linalg.inv(_STAINS).tolist()))

BEYOND_EDGE = {3: 255, 1: 0}
"""The value that the runtime puts beyond a slide's edge, by the number of channels."""


class Staining(nn.Module):
    """Draws the crops of an atlas of the same samples. Move it with `.to(device)`.

    `palette` holds H&E images whose colours other H&E samples may take, and `redrawn` is the share of H&E and IHC
    crops that become a drawn immunostain. For one channel, every brightfield crop becomes DAPI.
    """

    stain: Tensor
    mean: Tensor
    floor: Tensor
    whitening: Tensor
    nuclear: Tensor
    palette_mean: Tensor
    palette_spread: Tensor

    def __init__(
        self, samples: Sequence[Sample], channels: int, palette: Sequence[Sample] = (), redrawn: float = 0.0
    ) -> None:
        super().__init__()
        self.channels, self.redrawn, self.recoloured = channels, redrawn, 0.6 if palette else 0.0
        own, theirs = [_colours(sample) for sample in samples], [_colours(sample) for sample in palette or samples[:1]]
        mean, floor, spread, nuclear = map(np.array, zip(*own, strict=True))
        buffers = {
            "stain": [get_args(Stain).index(sample.stain) for sample in samples],
            "mean": mean[..., None, None],
            "floor": floor[..., None, None],
            "whitening": np.linalg.inv(spread),
            "nuclear": nuclear[..., None, None],
            "palette_mean": [colours[0][:, None, None] for colours in theirs],
            "palette_spread": [colours[2] for colours in theirs],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(np.array(values, np.float32)))

    def forward(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """Return the crops as a student sees them, and as a teacher does: with no added blur, noise or JPEG."""
        pixels, inside = crops.pixels()
        clean = self._brightfield(pixels, crops) if self.channels == 3 else self._fluorescence(pixels, crops)
        beyond = chance(clean[:, :1, :1, :1], 0.8) * float(BEYOND_EDGE[self.channels])  # scanners leave black too
        return torch.where(inside, degrade(clean), beyond), torch.where(inside, clean, beyond)

    def _is(self, crops: Crops, stain: Stain) -> Tensor:
        return (self.stain[crops.sample] == get_args(Stain).index(stain))[:, None, None, None]

    def _chromatin(self, density: Tensor, crops: Crops) -> Tensor:
        """Return how much each pixel looks like a nucleus: 0 in the palest tissue, 1 in a typical nucleus."""
        weights = self.nuclear[crops.sample]
        return ((density * weights[:, :3]).sum(1, keepdim=True) + weights[:, 3:]).clamp(0, 2.5)

    def _brightfield(self, pixels: Tensor, crops: Crops) -> Tensor:
        each, colour = pixels[:, :1, :1, :1], pixels[:, :, :1, :1]
        original = -((pixels + 1) / 256).log10()
        stained = (original - self.floor[crops.sample]).clamp(min=0)
        density = original - self.floor[crops.sample] * uniform(each, -0.5, 1.5).clamp(0, 1)
        if self.recoloured:
            model = torch.randint_like(crops.sample, len(self.palette_mean))
            matrix = self.palette_spread[model] @ self.whitening[crops.sample]
            matched = mix_channels(original - self.mean[crops.sample], matrix) + self.palette_mean[model]
            share = uniform(each, 0.5, 1.3).clamp(max=1) * (chance(each, self.recoloured) & self._is(crops, "he"))
            density = density.lerp(matched, share)
        stains = constant(_STAINS, pixels.device)
        amounts = log_uniform(colour, 0.65, 1.5)[:, None, :, 0, 0]
        jitter = torch.randn(len(pixels), 3, 3, device=pixels.device) * 0.07
        density = mix_channels(density, ((stains + jitter) * amounts) @ constant(_UNMIX, pixels.device))
        density = density * log_uniform(each, 0.6, 1.5) ** torch.where(chance(each, 0.3), 1.7, 1)
        if self.redrawn:
            drawn = _immunostain(self._chromatin(original, crops), stained, crops.outline_ids())
            tissue = self._is(crops, "he") | self._is(crops, "ihc")
            density = torch.where(chance(each, self.redrawn) & tissue, drawn, density)
        density = density + uniform(each, -0.02, 0.09) + uniform(colour, -0.025, 0.025)
        density = torch.where(chance(each, 0.03), density.mean(1, keepdim=True), density)
        return (256 * (-math.log(10) * density.clamp(min=0)).exp() + uniform(each, -12, 20).clamp(min=0) - 1).clamp(
            0, 255
        )

    def _fluorescence(self, pixels: Tensor, crops: Crops) -> Tensor:
        each, ids = pixels[:, :1, :1, :1], crops.outline_ids()
        light = pixels[:, :1] / 255
        if pixels.shape[1] == 3:
            nuclei, around, _ = _separate(self._chromatin(-((pixels + 1) / 256).log10(), crops), ids)
            drawn = (nuclei + around) ** uniform(each, 1, 1.8)
            drawn = drawn * 0.8 / (drawn.pow(8).mean((2, 3), keepdim=True) ** (1 / 8) * 1.4).clamp(min=0.9)
            light = torch.where(self._is(crops, "fluorescence"), light, drawn)
        gains = blur(_per_nucleus(_grown(ids, 2), torch.randn), torch.ones_like(each))
        light = light * (gains * uniform(each, -0.3, 0.45).clamp(min=0)).exp()
        light = light * (smooth_field(light, 48) * uniform(each, -0.3, 0.4).clamp(min=0)).exp()
        haze = blur(light, uniform(each, 2, 9)) * uniform(each, -0.6, 0.7).clamp(min=0)
        light = light.lerp(haze, 0.3 * (haze > 0)) + 0.5 * haze
        tissue = (smooth_field(light, 24) + 0.3 * smooth_field(light, 4) + uniform(each, 0, 2)).clamp(min=0)
        light = light + tissue * uniform(each, -0.1, 0.07).clamp(min=0)
        light = light.clamp(min=0) ** log_uniform(each, 0.7, 1.4) * log_uniform(each, 0.6, 1.5)
        light = light * torch.where(chance(each, 0.15), uniform(each, 0.25, 0.7), 1)
        return (255 * (light + uniform(each, -0.2, 0.2).clamp(min=0) - uniform(each, 0, 0.03))).clamp(0, 255)


def _immunostain(chromatin: Tensor, stained: Tensor, ids: Tensor) -> Tensor:
    """Return the optical density of a counterstain, from barely visible to strong, with DAB or probe signals."""
    each, colour = stained[:, :1, :1, :1], stained[:, :, :1, :1]

    def vector(values: tuple[float, ...]) -> Tensor:
        return constant(values, ids.device)[:, None, None] + torch.randn_like(colour) * 0.05

    nuclei, around, mask = _separate(chromatin, ids)
    tissue = stained.mean(1, keepdim=True)
    tissue = (tissue / (tissue.mean((2, 3), keepdim=True) + 0.05)).clamp(max=2)
    cells, soft = _grown(ids, 1), uniform(each, 0.5, 0.9)
    blue = nuclei * (blur(_per_nucleus(cells, torch.randn), soft) * uniform(each, 0, 0.35)).exp() + around
    blue = blue * log_uniform(each, 0.08, 0.75)

    positive = (_per_nucleus(cells, torch.rand) < uniform(each, -0.25, 0.9)) & (cells > 0)
    strength = log_uniform(each, 0.4, 1.8) * (_per_nucleus(cells, torch.randn) * 0.6).exp()
    granules = (smooth_field(blue, 2) * uniform(each, 0, 0.45) + smooth_field(blue, 6) * 0.15).exp()
    brown = blur(positive * strength * nuclei * granules, soft)
    blue = blue * (1 - 0.7 * (brown * 2).clamp(max=1))

    patches = (smooth_field(blue, 40) + uniform(each, 0, 1.5)).clamp(0, 1) * (1 - mask) * (ids.amax((2, 3), True) > 0)
    cytoplasm = tissue * log_uniform(each, 0.05, 0.7) * chance(each, 0.35)
    territory = _grown(cells, 4).float()
    membrane = blur((F.max_pool2d(territory, 3, 1, 1) != territory).float(), soft + 0.3)
    membrane = membrane * granules * log_uniform(each, 0.3, 2) * chance(each, 0.15)
    brown = brown + (cytoplasm + membrane) * patches

    signals = chance(each, 0.1) * (mask + 0.02) * log_uniform(each, 0.01, 0.06)
    silver, red = (blur((torch.rand_like(blue) < signals * share) * 2.5, soft) for share in (1, 0.4))
    counterstain = vector(HEMATOXYLIN).lerp(vector(_PALE_BLUE), uniform(each, -0.1, 1.1))
    # DAB scatters light, so that it turns black where it is dense.
    grey = silver + 0.12 * brown.square() + tissue * uniform(each, -0.02, 0.07).clamp(min=0)
    cream = vector(DAB) * uniform(each, -0.04, 0.07).clamp(min=0)
    return blue * counterstain + brown * vector(DAB) + red * vector(_EOSIN) * 1.5 + grey + cream


def _separate(chromatin: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the chromatin within outlines, the dimmed rest, and the soft mask between them."""
    each = chromatin[:, :1, :1, :1]
    mask = blur((ids > 0).float(), uniform(each, 0.6, 1.3))
    dimming = torch.where(ids.amax((2, 3), True) > 0, uniform(each, 0.15, 1.2).clamp(max=1), 0.9)
    return mask * (chromatin + (1 - chromatin) * uniform(each, 0, 0.35)), (1 - mask) * chromatin * dimming, mask


def _grown(ids: Tensor, distance_px: int) -> Tensor:
    grown = ids.float()
    for _ in range(distance_px):
        grown = torch.where(grown > 0, grown, F.max_pool2d(grown, 3, 1, 1))
    return grown.long()


def _per_nucleus(ids: Tensor, draw: Callable[..., Tensor]) -> Tensor:
    return draw(len(ids), 251, device=ids.device).gather(1, ids.flatten(1) % 251).view(ids.shape) * (ids > 0)


def _colours(sample: Sample) -> tuple[np.ndarray, ...]:
    """Return the mean, floor and spread of optical density, and the linear function of it that best shows nuclei."""
    step = max(1, min(sample.image.shape[:2]) // 64)
    pixels = sample.image[::step, ::step]
    density = -np.log10((np.broadcast_to(pixels, (*pixels.shape[:2], 3)).reshape(-1, 3) + 1.0) / 256)
    mean, covariance = density.mean(0), np.cov(density.T, bias=True)
    variances, axes = np.linalg.eigh(covariance)
    spread = axes * np.sqrt(variances.clip(0) + 0.02 * variances.max() + 1e-4) @ axes.T
    inside = np.zeros(len(density), bool) if sample.labels is None else sample.labels[::step, ::step].ravel() > 0
    if not 0 < inside.mean() < 1:
        inside = density[:, 0] >= np.percentile(density[:, 0], 75)
    ridge = np.eye(3) * (0.02 * variances.max() + 1e-5)
    weights = np.linalg.solve(covariance + ridge, density[inside].mean(0) - mean)
    score = density @ weights
    low = np.percentile(score, 15)
    nuclear = np.append(weights, -low) / max(np.median(score[inside]) - low, 1e-3)
    return mean, np.percentile(density, 0.5, axis=0), spread, nuclear
