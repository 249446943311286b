"""Data sets of boxes, in the layouts that labelling tools export."""
