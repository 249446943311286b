"""Importing this as `darknet` gives the stand-in."""

import rewarm.darknet
from rewarm.cli.stand_ins import inherited

rewarm.darknet.install(**inherited())
