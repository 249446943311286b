"""What the graph compiler and the hand-tuned kernels know of each other.

The compiler states a problem and an epilogue. A kernel family answers with a `Routine`: launches over
named arrays. Activations are dense NHWC; weights are dense in the order that models store them. A problem's
`dot` gives the types of both, and its depth must fill whole words. Only the CPU family has narrow types.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from rewarm.compiler.dtypes import FLOAT32, DotProduct, DType

Pair = tuple[int, int]
Argument = TypeVar("Argument")


@dataclass(frozen=True)
class ConvolutionProblem:
    """y = convolution(x, w): x is [batch, *size, channels], w [filters, channels / groups, *window].

    y is [batch, *output, filters]. `padding` is what lies before each axis; `output` implies the rest.
    A transposed convolution is the input gradient of the problem that has x and y swapped.
    """

    batch: int
    channels: int
    filters: int
    size: Pair
    output: Pair
    window: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    fixed_weights: bool  # prediction: work on the weights alone is done once, so it costs nothing
    dot: DotProduct = FLOAT32


@dataclass(frozen=True)
class MatMulProblem:
    """c[batch, rows, columns] = a @ b, with c dense and a and b laid out by their element strides."""

    batch: int
    rows: int
    columns: int
    depth: int
    a_strides: tuple[int, int, int]  # batch, row, depth
    b_strides: tuple[int, int, int]  # batch, depth, column
    fixed_weights: bool  # b does not change between runs
    dot: DotProduct = FLOAT32  # if narrow, a is dense


@dataclass(frozen=True)
class Epilogue:
    """Element-wise work that a kernel does on each result before storing it.

    A result is addressed by `row` (the flat pixel index n * H * W + y * W + x, or batch * rows + row of a
    matmul) and `column` (the channel). `source` defines, for the widths 1, 8 and `Target.lanes`:

        float  epilogue1(float value,  long row, int column  EPILOGUE_PARAMETERS)
        float8 epilogue8(float8 value, long row, int column  EPILOGUE_PARAMETERS)

    `operands` are further arrays that they read. The kernel receives them, and passes them on as
    EPILOGUE_ARGUMENTS. Both macros are made from `operands` by the kernel family; they start with a
    comma, and give each operand as a `global const float *` of its own name. `column` is any channel with
    a vector to go, aligned or not. A result may be computed twice, so no operand may overlap the output.

    The result goes to output[row * row_stride + column], so a kernel can write its part of a
    concatenation (0: dense). With `pool`, a 2 x 2 maximum of stride 2 follows the epilogue, and only the
    pooled result is stored; the epilogue still sees the rows before pooling. On a CPU it may be stored
    as a narrower `dtype`, which drops the fraction or, for bfloat16, the lower bits.

    `streams` are the addresses, as C in `row` and `column`, at which it reads a new line for each result.
    """

    source: str = ""
    operands: tuple[str, ...] = ()
    row_stride: int = 0
    pool: bool = False
    dtype: DType = "float32"
    streams: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launch(Generic[Argument]):
    """One kernel, as OpenCL C 1.2 that defines `kernel void KERNEL_NAME(...)`.

    Each of `arrays` arrives as two arguments, a buffer and a `long` offset in bytes, so that equal
    problems share one binary. Offsets are multiples of 64, except for the output of a concatenation's
    part and for views. The source undefines its macros and wraps its helpers' names in `LOCAL(name)`,
    the epilogue's too, since many launches are built as one program. `numbers` follow the arrays as `long`
    arguments: launches that differ in them alone, such as the chunks of a batch, share a kernel.

    A routine gives its arrays by name. The planner puts views in their place, and adds the fields from `label`
    on, which `KernelLaunch` describes.
    """

    source: str
    arrays: tuple[Argument, ...]
    writes: tuple[Argument, ...]
    grid: tuple[int, ...]
    group: tuple[int, ...]
    numbers: tuple[int, ...] = ()
    label: str = ""
    layers: tuple[str, ...] = ()
    phase: str = ""
    work: float = 0.0
    problem: str = ""


@dataclass(frozen=True)
class Routine:
    """Launches in order. `scratch` gives the float32 count of each temporary, which starts as garbage.

    The other array names are "x", "w", "y", "dx", "dw" and "dy"; "a", "b" and "c"; and the operands.
    """

    label: str
    launches: tuple[Launch[str], ...]
    scratch: Mapping[str, int] = field(default_factory=dict)
