"""The PyTorch form of each op. Files mirror `rewarm.model.ops`."""
