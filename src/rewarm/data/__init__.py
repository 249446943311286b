"""Batches as a function of (seed, position)."""
