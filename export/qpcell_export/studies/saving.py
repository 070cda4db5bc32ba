"""Writing a study's network for the runtime."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import Card
from qpcell_export.onnx_file import check_agreement, to_onnx


class _Finished(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network.finish(self.network(image.permute(0, 3, 1, 2).float()))  # type: ignore[operator]


def save(network: nn.Module, card: Card, path: Path, example: Tensor) -> None:
    """Write the network, once ONNX Runtime has given PyTorch's answers on `example`, [1, channel, y, x] in 0..255."""
    finished = _Finished(copy.deepcopy(network).cpu())
    image = example.cpu().permute(0, 2, 3, 1).to(torch.uint8).contiguous()
    model = to_onnx(finished, card, image, [card.decoder])
    check_agreement(finished, model, image.numpy())
    with written_whole(path) as partial:
        partial.write_bytes(model.SerializeToString())
