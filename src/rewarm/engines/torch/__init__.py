"""The torch engine: PyTorch on the CPU, CUDA or MPS."""
