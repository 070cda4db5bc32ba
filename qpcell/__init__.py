"""Find and measure every cell on a pathology slide, and hand the result to QuPath.

Each command is a function of the same name. `__init__.pyi` lists them.
"""

import os

import lazy_loader

# Or ONNX Runtime, as it is imported, stores an identifier of this computer and starts reporting to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
