"""The stand-in for pycaffe, and what imitates Caffe's own programs."""
