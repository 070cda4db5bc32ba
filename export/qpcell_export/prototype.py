"""The weights of the feasibility prototype, from which the bundled models go on."""

import re
from pathlib import Path

import torch.nn.functional as F

from qpcell.errors import InputError
from qpcell.extras import needs_extra
from qpcell_export.network import NucleusNet


def load_prototype(network: NucleusNet, path: Path) -> None:
    """Copy a prototype of the same shape. It had no confidence, and its head read only the finest features."""
    with needs_extra("rebuild", "Rebuilding a bundled model"):
        from safetensors.torch import load_file
    if not path.is_file():
        raise InputError(f"{path} is missing. Give its folder with --prototypes, or leave that out to start afresh.")
    state = network.state_dict()
    for key, stored in load_file(path).items():
        name, value = key.replace("outline", "head"), stored.float()
        if name.startswith(("down", "up")):
            name = re.sub(r"\.1\.(\w+)$", r".norm.\1", re.sub(r"\.0\.weight$", ".conv.weight", name))
        if name == "down.0.0.conv.weight":  # it took three channels of -0.5..0.5
            value = (value if network.channels == 3 else value.sum(1, keepdim=True)) * 64 / 255
        elif name == "head.0.weight":
            value = F.pad(value, (0, state[name].shape[1] - value.shape[1]))
        elif name == "head.4.weight":  # its rays were a softplus; this is the nearest exponential
            value = F.pad(value * 2, (0, 0, 0, 1))
        elif name == "head.4.bias":
            value = F.pad(value * 2 + 0.3, (0, 1))
        state[name].copy_(value)
