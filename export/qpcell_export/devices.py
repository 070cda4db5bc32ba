"""Choosing the device to train on, and running a network there at full speed."""

from typing import Any

import torch
from torch import Tensor, nn


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def fast_arithmetic(like: Tensor) -> torch.autocast:
    """Use bfloat16 if the tensor is on a GPU."""
    return torch.autocast("cuda", torch.bfloat16, enabled=like.is_cuda, cache_enabled=False)


def run_fast(network: nn.Module, image: Tensor) -> Any:
    with fast_arithmetic(image):
        return network(image.contiguous(memory_format=torch.channels_last))
