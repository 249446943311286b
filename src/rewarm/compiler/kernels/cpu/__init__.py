"""Kernels for CPUs: explicit vectors and register tiles."""
