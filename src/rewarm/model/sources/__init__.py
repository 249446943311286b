"""Descriptions of where batches come from. `rewarm.data` opens them."""
