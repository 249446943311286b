"""Measure where the time of a prediction or a training step goes."""
