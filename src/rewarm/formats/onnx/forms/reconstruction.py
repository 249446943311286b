"""The one op for training without labels that also predicts."""

from rewarm.formats.onnx.forms.convolution import linear
from rewarm.formats.onnx.table import exports
from rewarm.model.ops.reconstruction import BorrowedLinear

exports(BorrowedLinear)(linear)
