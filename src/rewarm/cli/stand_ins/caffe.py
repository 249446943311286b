"""Importing this as `caffe` gives the stand-in."""

import rewarm.caffe
from rewarm.cli.stand_ins import inherited

rewarm.caffe.install(**inherited())
