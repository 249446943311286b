"""Moved to `rewarm.compute.diagnosis`."""

from rewarm.compute.diagnosis import first_non_finite

__all__ = ["first_non_finite"]
