"""Running a study's network in training, and writing it for the runtime."""

import copy
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import Card
from qpcell.errors import QpcellError
from qpcell_export.onnx_file import to_onnx


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_fast(network: nn.Module, image: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16, enabled=image.is_cuda, cache_enabled=False):
        return network(image.contiguous(memory_format=torch.channels_last))


class _Finished(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network.finish(self.network(image.permute(0, 3, 1, 2).float()))  # type: ignore[operator]


def save(network: nn.Module, card: Card, path: Path, example: Tensor) -> None:
    """Write the network, once ONNX Runtime has given PyTorch's answers on `example`, [1, channel, y, x] in 0..255."""
    finished = _Finished(copy.deepcopy(network).cpu().half().float().eval())
    image = example.cpu().permute(0, 2, 3, 1).to(torch.uint8).contiguous()
    with torch.no_grad():
        expected = finished(image)
    content = to_onnx(finished, card, image, [card.decoder]).SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if not torch.allclose(torch.from_numpy(session.run(None, {"image": image.numpy()})[0]), expected, atol=0.01):
        raise QpcellError("ONNX Runtime and PyTorch disagree on this network. Try other versions of the two.")
    with written_whole(path) as partial:
        partial.write_bytes(content)
