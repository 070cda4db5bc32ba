"""Everything that needs PyTorch: networks, data sets, training and ONNX export."""
