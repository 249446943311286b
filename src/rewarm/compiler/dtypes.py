"""Element types, and how a device holds each."""

from typing import Literal, NamedTuple

DType = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float32"]
Kind = Literal["float", "int", "bool"]  # what an element is in a register, where it always has 32 bits


class Element(NamedTuple):
    """`c_type` is its type in memory, and `size` counts bytes."""

    kind: Kind
    c_type: str
    size: int


# Later types win in promotion. A bfloat16 is the upper half of a float32.
ELEMENTS: dict[DType, Element] = {
    "bool": Element("bool", "int", 4),
    "uint8": Element("int", "uchar", 1),
    "int8": Element("int", "char", 1),
    "int16": Element("int", "short", 2),
    "int32": Element("int", "int", 4),
    "int64": Element("int", "int", 4),
    "bfloat16": Element("float", "ushort", 2),
    "float32": Element("float", "float", 4),
}


def kind_of(dtype: DType) -> Kind:
    return ELEMENTS[dtype].kind


def size_of(dtype: DType) -> int:
    return ELEMENTS[dtype].size


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "float"


def widened(dtype: DType) -> DType:
    """Return the type that arithmetic on `dtype` is done in."""
    return dtype if size_of(dtype) == 4 else "float32" if is_float(dtype) else "int32"


class DotProduct(NamedTuple):
    """How a matmul or a convolution multiplies: (a - `zero_point`) * b, summed in float32 or exactly in int32.

    `a` is read from memory in that type. The weights come as float32, or as int8 if `b` is an integer type, and
    are packed as `b`. A weight gradient reads both its factors as `a`.
    """

    a: DType = "float32"
    b: DType = "float32"
    zero_point: int = 0

    @property
    def pack(self) -> int:
        """The terms that one lane of an instruction adds: as many of `a` as fill a word of 32 bits."""
        return 4 // size_of(self.a)

    @property
    def half_words(self) -> bool:
        """Whether the weights are widened as they are read, which halves their memory traffic."""
        return size_of(self.b) < size_of(self.a)


FLOAT32 = DotProduct()
