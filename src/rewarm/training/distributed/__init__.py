"""Data-parallel training on several devices."""
