"""Engines run jobs on devices."""
