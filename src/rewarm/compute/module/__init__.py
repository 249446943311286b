"""A model as ordinary PyTorch: `forms` says which module each op is, and `layout` arranges them.

`network` builds that arrangement, and `source` prints it.
"""
