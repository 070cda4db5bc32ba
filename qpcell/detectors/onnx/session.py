"""Starting ONNX Runtime on the device that was asked for."""

import logging
from pathlib import Path
from typing import Literal

import onnxruntime

from qpcell.errors import InputError, UsageError

Device = Literal["auto", "cpu", "cuda"]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_GPU_ROUTE = 'pip uninstall -y onnxruntime onnxruntime-gpu, then pip install "onnxruntime-gpu[cuda,cudnn]"'

logger = logging.getLogger(__name__)


def start_session(model: bytes | Path, name: str, device: Device) -> onnxruntime.InferenceSession:
    """Return a session that runs in the calling thread only, so that tiles can share it and are the parallel unit."""
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f'The device is "{device}", but must be auto, cpu or cuda.')
    try_cuda = device != "cpu" and _CUDA in onnxruntime.get_available_providers()
    if try_cuda:
        onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan, and its memory, for every shape of window
    options.log_severity_level = 4  # failures arrive as exceptions
    onnxruntime.disable_telemetry_events()
    try:
        session = onnxruntime.InferenceSession(model, options, providers=[_CUDA, _CPU] if try_cuda else [_CPU])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{name} cannot be loaded as an ONNX model: {one_line(error)}") from error
    if _CUDA in session.get_providers():
        logger.info("Running %s on the GPU.", name)
    elif device == "cuda":
        raise UsageError(f"CUDA is not available. Use --device cpu or, with an NVIDIA GPU and driver: {_GPU_ROUTE}")
    return session


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
