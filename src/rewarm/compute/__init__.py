"""Every op and update rule, written once in PyTorch."""
