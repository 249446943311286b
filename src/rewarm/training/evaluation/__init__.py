"""Tests and their metrics."""
