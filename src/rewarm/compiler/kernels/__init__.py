"""Hand-tuned kernels and the launches that drive them."""
