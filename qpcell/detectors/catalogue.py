"""Finding a model by its name or path."""

import os
from functools import lru_cache
from pathlib import Path

from qpcell.detectors.detector import Model, Stain
from qpcell.detectors.onnx.model import OnnxModel
from qpcell.detectors.onnx.session import Device
from qpcell.errors import UsageError

BUNDLED = {path.stem: path for path in sorted((Path(__file__).parents[1] / "models").glob("*.onnx"))}


def load_model(model: str | os.PathLike[str], device: Device = "auto") -> Model:
    """Return the model of that name, or the one in that `.onnx` file."""
    name = os.fspath(model)
    if name.lower().endswith(".onnx"):
        return OnnxModel(Path(name), device)
    if name in BUNDLED:
        return _bundled(name, device)
    raise UsageError(f'There is no model "{name}". Give an .onnx file or one of: {", ".join(BUNDLED)}.')


def default_model(stain: Stain, device: Device = "auto") -> OnnxModel:
    return _bundled("fluorescence" if stain == "fluorescence" else "brightfield", device)


@lru_cache
def _bundled(name: str, device: Device) -> OnnxModel:
    return OnnxModel(BUNDLED[name], device)
