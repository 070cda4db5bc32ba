"""The teachers' starting point: the first three stages of a ResNet-34 that learnt from ImageNet."""

import re

from torch import Tensor

from qpcell.errors import InputError
from qpcell.extras import needs_extra
from qpcell_export.network import NucleusNet

REPOSITORY = "timm/resnet34.a1_in1k"
_PARTS = {
    "conv1": "first.conv",
    "bn1": "first.norm",
    "conv2": "second.conv",
    "bn2": "second.norm",
    "downsample.0": "shortcut.conv",
    "downsample.1": "shortcut.norm",
}


def download() -> dict[str, Tensor]:
    with needs_extra("rebuild", "Rebuilding a bundled model"):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    try:
        return load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise InputError(f"Cannot download {REPOSITORY} from Hugging Face. Check the network connection.") from error


def load_encoder(network: NucleusNet, resnet: dict[str, Tensor]) -> None:
    """Copy timm's weights. The network has no pooling after its stem, so it sees at twice the resolution."""
    state = {}
    for key, value in resnet.items():
        part, _, field = key.rpartition(".")
        if part in _PARTS:
            grey = value.ndim == 4 and network.channels == 1
            state[f"0.0.{_PARTS[part].removeprefix('first.')}.{field}"] = value.sum(1, keepdim=True) if grey else value
        elif found := re.fullmatch(r"layer([123])\.(\d)\.(.+)", part):
            level = int(found[1]) - 1
            state[f"{level}.{int(found[2]) + (level == 0)}.{_PARTS[found[3]]}.{field}"] = value
    network.down.load_state_dict(state)
