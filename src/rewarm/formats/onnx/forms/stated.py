"""Ops that differ from the identity in their gradient alone."""

from rewarm.formats.onnx.forms.pointwise import identity
from rewarm.formats.onnx.table import exports
from rewarm.model.ops.stated import DelayedGradient

exports(DelayedGradient)(identity)
