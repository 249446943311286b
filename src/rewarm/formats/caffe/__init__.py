"""Caffe: nets and solvers as text, and weights and solver states as binary or HDF5 files."""

from rewarm.formats.caffe.documents import output_files, solver_of
from rewarm.formats.caffe.reader import read
from rewarm.formats.caffe.solver import snapshot_files, snapshot_prefix
from rewarm.formats.caffe.stored import read_blob
from rewarm.formats.caffe.tasks import read_label_map
from rewarm.formats.caffe.writer import write

__all__ = [
    "output_files",
    "read",
    "read_blob",
    "read_label_map",
    "snapshot_files",
    "snapshot_prefix",
    "solver_of",
    "write",
]
