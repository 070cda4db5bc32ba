"""Weights that learnt from ImageNet, as a starting point. The teachers' are a ResNet-34's."""

import re
from collections import defaultdict

from torch import Tensor

from qpcell.detectors.onnx.inputs import IMAGENET_MEAN_AND_SPREAD
from qpcell.errors import InputError
from qpcell.extras import needs_extra
from qpcell_export.draws import constant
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


def download(repository: str = REPOSITORY) -> dict[str, Tensor]:
    with needs_extra("rebuild", "Rebuilding a bundled model"):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise InputError(f"Cannot download {repository} from Hugging Face. Check the network connection.") from error


def standardised(image: Tensor) -> Tensor:
    """Scale [image, channel, y, x] pixels in 0..255 as such weights expect them."""
    mean, spread = constant(IMAGENET_MEAN_AND_SPREAD, image.device)[..., None, None]
    return (image - mean) / spread


def units(resnet: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Return timm's ResNet as the states of a `Convolution`, "stem", and of each `Residual`, such as "2.0"."""
    states: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in resnet.items():
        part, _, field = key.rpartition(".")
        if part in _PARTS:
            states["stem"][f"{_PARTS[part].removeprefix('first.')}.{field}"] = value
        elif found := re.fullmatch(r"layer(\d\.\d)\.(.+)", part):
            states[found[1]][f"{_PARTS[found[2]]}.{field}"] = value
    return states


def load_encoder(network: NucleusNet, resnet: dict[str, Tensor]) -> None:
    """Copy the first three stages. The network has no pooling after its stem, so it sees at twice the resolution."""
    states = units(resnet)
    if network.channels == 1:
        states["stem"]["conv.weight"] = states["stem"]["conv.weight"].sum(1, keepdim=True)
    places = {name: f"{int(name[0]) - 1}.{int(name[2]) + (name[0] == '1')}" for name in states if name[0] in "123"}
    places["stem"] = "0.0"
    network.down.load_state_dict(
        {f"{place}.{key}": value for name, place in places.items() for key, value in states[name].items()}
    )
