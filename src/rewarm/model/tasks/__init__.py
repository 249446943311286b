"""What a model is for: how pictures go in and how its outputs are read."""
