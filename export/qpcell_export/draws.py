"""Random values with the shape and device of a given tensor. None of them waits for the device."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    return torch.rand_like(like) * (high - low) + low


def log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return uniform(like, math.log(low), math.log(high)).exp()


def chance(like: Tensor, probability: float) -> Tensor:
    return torch.rand_like(like) < probability


def smooth_field(like: Tensor, grain_px: int) -> Tensor:
    """Return one plane per image of roughly standard normal values, which change over `grain_px`."""
    count, _, height, width = like.shape
    coarse = torch.randn(count, 1, height // grain_px + 1, width // grain_px + 1, device=like.device)
    return F.interpolate(coarse, (height, width), mode="bilinear") * 1.4


@functools.cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """Copy numbers to the device once: a CUDA graph cannot record the copy."""
    return torch.tensor(values, dtype=torch.float32, device=device)
