"""The commands of `rewarm darknet`, which translate the original's arguments."""
