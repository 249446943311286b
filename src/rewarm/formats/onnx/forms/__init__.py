"""Each op in standard ONNX nodes."""
