"""What a model is for: how images go in and how its outputs are read."""
