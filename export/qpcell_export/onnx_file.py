"""Networks as ONNX files with a card, and back again."""

import copy
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from qpcell.destination import written_whole
from qpcell.detectors.onnx.card import CARD_KEY, Card
from qpcell.errors import InputError, QpcellError
from qpcell_export.network import NucleusNet, Shape
from qpcell_export.recipes import RECIPES

STAR_OUTPUTS = ("image_index", "centres_px", "rays_px", "confidence", "class_scores")
_HALF = ".half"


def to_onnx(module: nn.Module, card: Card, example: Tensor, outputs: Sequence[str]) -> onnx.ModelProto:
    """Trace a module whose input is `image`, [batch, y, x, channel]. Its weights keep their names, as float16."""
    buffer = io.BytesIO()
    axes = {"image": {0: "batch", 1: "height", 2: "width"}} | {name: {0: "rows"} for name in outputs}
    with warnings.catch_warnings():
        # The TorchScript exporter is deprecated, but takes a second and needs no further package.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=list(outputs),
            dynamic_axes=axes,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # or equal weights are merged and lose their names
        )
    model = onnx.load_from_string(buffer.getvalue())
    graph = model.graph
    del graph.input[1:]
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            name = weight.name
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), name + _HALF))
            graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
    for node in graph.node:
        node.doc_string = ""  # a stack trace, with full paths
    onnx.helper.set_model_props(model, {CARD_KEY: msgspec.json.encode(card).decode()})
    return model


def read_weights(model: onnx.ModelProto) -> dict[str, Tensor]:
    """Return the state of the module that `to_onnx` was given."""
    return {
        weight.name.removesuffix(_HALF): torch.from_numpy(numpy_helper.to_array(weight).astype(np.float32))
        for weight in model.graph.initializer
        if weight.name.endswith(_HALF)
    }


class _Detector(nn.Module):
    def __init__(self, network: NucleusNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.network.detect(image)


def save_network(
    network: NucleusNet, card: Card, path: Path, example: np.ndarray, calibration: np.ndarray | None = None
) -> None:
    """Write the network, once ONNX Runtime has given PyTorch's answers on `example`, a uint8 [y, x, channel] image.

    The card gains the network's shape, which is all that `load_network` needs besides the weights.
    With `calibration`, a batch of typical images, the checked graph is then quantised to eight bits.
    """
    shape = msgspec.json.encode(network.shape).decode()
    card = msgspec.structs.replace(card, training={**card.training, "shape": shape})
    detector = _Detector(network.fused().cpu().half().float().to(memory_format=torch.contiguous_format))  # type: ignore[call-overload]
    stride_px = network.shape.stride_px
    traced_on = torch.zeros(2, 2 * stride_px, 3 * stride_px, network.channels, dtype=torch.uint8)
    model = to_onnx(detector, card, traced_on, STAR_OUTPUTS[: 5 if card.classes else 4])
    padding = [(0, 0), *((0, -side % stride_px) for side in example.shape[:2]), (0, 0)]
    check_agreement(detector, model, np.pad(example[None], padding, "edge"))
    if calibration is not None:
        from qpcell_export.quantisation import quantised

        model = quantised(model, calibration)
    with written_whole(path) as partial:
        partial.write_bytes(model.SerializeToString())


def load_network(path: Path) -> tuple[NucleusNet, Card]:
    """Rebuild a trainable network from a file that `save_network` wrote."""
    try:
        model = onnx.load_from_string(path.read_bytes())
        card = msgspec.json.decode({entry.key: entry.value for entry in model.metadata_props}[CARD_KEY], type=Card)
        shape = msgspec.json.decode(str(card.training["shape"]), type=Shape)
        detector = _Detector(NucleusNet(shape, 3 if card.input == "rgb" else 1, len(card.classes)).fused())
        detector.load_state_dict(read_weights(model))
    except Exception as error:
        raise InputError(
            f"{path} is not an outline model that qpcell wrote, so it cannot be trained further. "
            f"Start from {', '.join(RECIPES)} or a model made by qpcell train."
        ) from error
    return detector.network, card


def check_agreement(module: nn.Module, model: onnx.ModelProto, images: np.ndarray) -> None:
    """Fail unless ONNX Runtime gets from `model` what PyTorch gets from the module that `to_onnx` was given.

    Rounding may decide a tie between neighbouring cells either way, so among candidates a few may differ.
    """
    with torch.no_grad():
        outputs = copy.deepcopy(module).half().float().eval()(torch.from_numpy(images))
    expected = [output.numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    found, names = session.run(None, {"image": images}), [output.name for output in model.graph.output]
    ours = theirs = np.arange(len(images))
    if "centres_px" in names:
        at = names.index("centres_px")
        _, ours, theirs = np.intersect1d(expected[at] @ [1, 1j], found[at] @ [1, 1j], return_indices=True)
    same_values = all(np.allclose(a[ours], b[theirs], atol=0.01) for a, b in zip(expected, found, strict=True))
    if not same_values or len(ours) < 0.98 * max(len(expected[0]), len(found[0])) - 1:
        raise QpcellError("ONNX Runtime and PyTorch disagree on this network. Try other versions of the two.")
