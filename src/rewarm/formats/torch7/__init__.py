"""Torch7's .t7 files, and waifu2x's JSON models and architectures."""

from rewarm.formats.torch7.reader import read
from rewarm.formats.torch7.writer import write

__all__ = ["read", "write"]
