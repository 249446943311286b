"""Fit a step into the memory there is."""
