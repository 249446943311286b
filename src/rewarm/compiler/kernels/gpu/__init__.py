"""Kernels for GPUs: work-groups and local memory."""
