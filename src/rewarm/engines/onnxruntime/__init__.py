"""The onnxruntime engine: prediction on the CPU with nothing to compile."""
