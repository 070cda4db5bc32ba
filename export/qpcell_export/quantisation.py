"""Eight-bit convolutions, which processors run faster."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.helper import make_node
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static


class _Images(CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._inputs = iter([{"image": images}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantised(model: onnx.ModelProto, images: np.ndarray) -> onnx.ModelProto:
    """Return a network of `to_onnx` with its dense layers in eight bits, scaled to their range on a batch of `images`.

    The centre map and the head stay in floating point, so that peaks do not tie. The file keeps the float16 weights,
    unused, for fine-tuning.
    """
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    graph = plain.graph
    dense = [node for node in graph.node if node.op_type == "Conv"][:-1]
    stored = {weight.name: weight for weight in model.graph.initializer}
    wanted = {name for node in dense for name in node.input[1:]}
    for cast in [node for node in graph.node if node.op_type == "Cast" and node.output[0] in wanted]:
        values = numpy_helper.to_array(stored[cast.input[0]]).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(values, cast.output[0]))
        graph.node.remove(cast)
        graph.initializer.remove(stored[cast.input[0]])
    nodes = list(graph.node)
    between = nodes[nodes.index(dense[0]) : nodes.index(dense[-1]) + 2]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "quantised.onnx"
        logging.disable(logging.WARNING)  # advice on steps that this graph does not need
        try:
            quantize_static(
                plain,
                path,
                _Images(images),
                quant_format=QuantFormat.QDQ,
                nodes_to_quantize=[node.name for node in between if node.op_type in ("Conv", "Add", "Relu", "Resize")],
                per_channel=True,
                # Seven-bit weights cannot overflow the sums of processors that lack VNNI, so all give one answer.
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        result = onnx.load_from_string(path.read_bytes())
    kept = {weight.name for weight in result.graph.initializer}
    result.graph.initializer.extend(weight for name, weight in stored.items() if name not in kept)
    _copy_instead_of_resizing(result.graph)
    return result


def _copy_instead_of_resizing(graph: onnx.GraphProto) -> None:
    """Double eight-bit maps by two concatenations: the same values, several times as fast as ONNX Runtime's Resize."""
    maker = {name: node for node in graph.node for name in node.output}
    channels = {weight.name: weight.dims[0] for weight in graph.initializer if weight.dims}
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        if next(each.s for each in resize.attribute if each.name == "mode") != b"nearest":
            continue
        small = maker[resize.input[0]].input[0]
        convolution = maker[maker[small].input[0]]
        quantise = next(node for node in graph.node if resize.output[0] in node.input)
        a, b, c, d, shape = (f"{resize.name}_{part}" for part in "abcds")
        width = channels[maker[convolution.input[1]].input[0]]
        graph.initializer.append(numpy_helper.from_array(np.array([0, -1, 0, width]), shape))
        place = list(graph.node).index(quantise)
        steps = [
            make_node("Transpose", [small], [a], perm=[0, 2, 3, 1]),
            make_node("Concat", [a, a], [b], axis=3),
            make_node("Concat", [b, b], [c], axis=2),
            make_node("Reshape", [c, shape], [d]),
            make_node("Transpose", [d], [quantise.output[0]], perm=[0, 3, 1, 2]),
        ]
        for offset, step in enumerate(steps):
            graph.node.insert(place + offset, step)
        for node in (maker[resize.input[0]], resize, quantise):
            graph.node.remove(node)
