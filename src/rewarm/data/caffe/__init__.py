"""Caffe's databases and windows."""
