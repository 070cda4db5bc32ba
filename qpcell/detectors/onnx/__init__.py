"""Detectors that run an ONNX file, as its card describes."""
