"""Tiny ONNX files whose outputs are a linear function of each pixel, so that a test can work out the answer."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper


def linear_model(
    path,
    weights,
    bias,
    side_file,
    *,
    grid=1,
    size=("height", "width"),
    channels_last=(False, False),
    dtype=np.float32,
    split=None,
    window_share=0.0,
    anchors=None,
):
    """Each plane is `weights` [plane, channel] times every `grid`th pixel, plus `bias`.

    `channels_last` is for the input and the outputs, and `split` gives the planes of each output. `window_share` adds
    that much of the whole input's mean, as squeeze-and-excitation would. `anchors` [1, plane, cell] are added to the
    flattened planes.
    """
    weights = np.array(weights, np.float32)
    constants = {"weights": weights[..., None, None], "bias": np.float32(bias), "share": np.float32(window_share)}
    nodes = []

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"{operator.lower()}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = add("Cast", "pixels", to=onnx.TensorProto.FLOAT)
    x = add("Transpose", x, perm=[0, 3, 1, 2]) if channels_last[0] else x
    x = add("Add", add("Conv", x, "weights", "bias", strides=[grid] * 2), add("Mul", add("ReduceMean", x), "share"))
    if anchors is not None:
        constants |= {"flat": np.array([1, len(weights), -1]), "anchors": np.float32(anchors)}
        x = add("Add", add("Reshape", x, "flat"), "anchors")
    outputs = []
    for index, planes in enumerate(split or [range(len(weights))]):
        constants[f"planes{index}"] = np.array(planes)
        part = add("Gather", x, f"planes{index}", axis=1)
        outputs.append(add("Transpose", part, perm=[0, 2, 3, 1]) if channels_last[1] else part)

    shape = [1, *size, weights.shape[1]] if channels_last[0] else [1, weights.shape[1], *size]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("pixels", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    if side_file is not None:
        path.with_suffix(".json").write_text(json.dumps({"pixel_size_um": 0.5} | side_file), "utf-8")
    return path


def darkness_model(path, side_file=None, **options):
    """A heat map that is 1 where the green channel is black."""
    return linear_model(path, [[0, -1, 0]], [1], {"decoder": "heatmap"} | (side_file or {}), **options)


def spots(centres, height=128, width=160, depths=1.0, sigma_px=2.5):
    """Return a white RGB image with a dark Gaussian at each (x, y), in pixel-corner coordinates."""
    y, x = np.mgrid[:height, :width] + 0.5
    dark = np.zeros((height, width))
    for (centre_x, centre_y), depth in zip(centres, np.broadcast_to(depths, len(centres)), strict=True):
        dark = np.maximum(dark, depth * np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * sigma_px**2)))
    return np.repeat(np.rint(255 * (1 - dark)).astype(np.uint8)[..., None], 3, axis=2)
