"""Caffe: nets and solvers as text, and weights and solver states as binary or HDF5 files."""

from rewarm.formats.caffe.reader import read
from rewarm.formats.caffe.stored import read_blob
from rewarm.formats.caffe.tasks import read_label_map
from rewarm.formats.caffe.writer import SUFFIXES, write

__all__ = ["SUFFIXES", "read", "read_blob", "read_label_map", "write"]
