"""What the engines that run compiled kernels share."""
