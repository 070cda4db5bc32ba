"""Everything that needs PyTorch: networks, data sets, training and ONNX export."""

import qpcell  # noqa: F401 (before ONNX Runtime, whose telemetry it turns off)
