"""Starting ONNX Runtime on the device that was asked for."""

import io
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal, get_args

import onnxruntime

from qpcell.detectors.onnx.batching import BatchingSession
from qpcell.errors import InputError, UsageError

Device = Literal["auto", "cpu", "cuda", "coreml", "directml", "openvino"]

_CPU = "CPUExecutionProvider"
_REPLACE = "pip uninstall -y onnxruntime onnxruntime-gpu, then pip install"
ACCELERATORS: dict[str, tuple[str, str, str]] = {
    "cuda": ("CUDA", "CUDAExecutionProvider", f'an NVIDIA GPU and driver: {_REPLACE} "onnxruntime-gpu[cuda,cudnn]"'),
    "coreml": ("CoreML", "CoreMLExecutionProvider", "macOS: pip install onnxruntime"),
    "directml": ("DirectML", "DmlExecutionProvider", f"Windows: {_REPLACE} onnxruntime-directml"),
    "openvino": ("OpenVINO", "OpenVINOExecutionProvider", f"an Intel processor: {_REPLACE} onnxruntime-openvino"),
}
"""Device: its name, its provider, and what it takes."""

# Windows at the tissue's edge come in many shapes, and a search for the best convolution would start again for each.
# Full precision keeps the cells those that the CPU finds.
_PROVIDER_OPTIONS = {"cuda": {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}}

accelerators_in_use: set[str] = set()
"""The names of those on which this process has started a session."""


def check_device(device: Device) -> Device:
    """Refuse a device for which ONNX Runtime was not built. Whether it starts shows only with a model."""
    if device not in get_args(Device):
        raise UsageError(f'"{device}" is no choice for device. Choose from: {", ".join(get_args(Device))}.')
    if device in ACCELERATORS and not is_installed(device):
        raise _unavailable(device)
    return device


def is_installed(device: str) -> bool:
    return ACCELERATORS[device][1] in onnxruntime.get_available_providers()


def start_session(model: bytes | Path, name: str, device: Device) -> onnxruntime.InferenceSession:
    """Return a session that runs in the calling thread only, so that tiles can share it and are the parallel unit.

    On an accelerator, it runs the windows of several threads as one batch.
    """
    wanted = "cuda" if check_device(device) == "auto" and is_installed("cuda") else device
    onnxruntime.disable_telemetry_events()  # for a program that imported it before qpcell, and for Windows
    try:
        if wanted in ACCELERATORS and (session := _accelerated(model, wanted)):
            accelerators_in_use.add(ACCELERATORS[wanted][0])
            return session
        if device not in ACCELERATORS:
            return onnxruntime.InferenceSession(model, _options(), providers=[_CPU])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{name} cannot be loaded as an ONNX model: {one_line(error)}") from error
    raise _unavailable(device)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan, and its memory, for every shape of window
    options.log_severity_level = 4  # failures arrive as exceptions
    return options


def _accelerated(model: bytes | Path, device: str) -> BatchingSession | None:
    """Where the provider does not start, ONNX Runtime falls back to the CPU, and prints a page about it."""
    options, provider = _options(), ACCELERATORS[device][1]
    onnxruntime.set_default_logger_severity(4)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        if device == "cuda":
            onnxruntime.preload_dlls()
            # CUDA has no eight-bit convolution, and cannot unpack such a layer's bias: the CPU would do that, and copy
            # it over, in every call. This unpacks all weights once.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        session = BatchingSession(model, options, providers=[(provider, _PROVIDER_OPTIONS.get(device, {})), _CPU])
    session.disable_fallback()  # a GPU that fails on a tile is an error, not a slow night
    return session if provider in session.get_providers() else None


def _unavailable(device: str) -> UsageError:
    name, _, needs = ACCELERATORS[device]
    if is_installed(device):
        return UsageError(
            f"{name} is not available: its ONNX Runtime is installed, but found no device, or not the driver and "
            "libraries for it. Check those, or use --device cpu."
        )
    return UsageError(f"{name} is not available. Use --device cpu or, with {needs}")
