import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rewarm.compiler.ir.index import combination, dense_strides, unflatten, variable

SIZES = {"a": 7, "b": 12, "c": 3}
POINTS = [dict(zip(SIZES, each, strict=True)) for each in itertools.product(*map(range, SIZES.values()))]

expressions = st.recursive(
    st.sampled_from(list(SIZES)),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-"), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from("+*"), st.integers(-9, 24)),
        st.builds("({} {} {})".format, inner, st.sampled_from(["//", "%"]), st.integers(1, 24)),
    ),
    max_leaves=8,
)


class CInteger(int):
    """Divides as C does, and only where that is the same as flooring."""

    def __add__(self, other):
        return CInteger(int(self) + other)

    def __mul__(self, other):
        return CInteger(int(self) * other)

    def __truediv__(self, other):
        assert self >= 0
        return CInteger(self // other)


@settings(max_examples=150)
@given(expressions)
def test_simplified_expressions_keep_their_value_and_their_bounds(text):
    index = eval(text, {name: variable(name, size) for name, size in SIZES.items()})
    plain, as_c = compile(text, "", "eval"), compile(index.text, "", "eval")
    for point in POINTS:
        wanted = eval(plain, dict(point))
        assert index.at(point) == eval(as_c, {name: CInteger(each) for name, each in point.items()}) == wanted
        assert index.low <= wanted <= index.high


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_undoing_a_reshape_leaves_no_division(shape):
    flat = variable("flat", int(np.prod(shape)))
    assert combination(unflatten(flat, shape), dense_strides(shape)) == flat
    at = tuple(variable(f"i{axis}", size) for axis, size in enumerate(shape))
    assert unflatten(combination(at, dense_strides(shape)), shape) == at


def test_lanes_drop_out_of_a_quotient_by_a_multiple_of_the_width():
    channel = variable("vector", 16) * 8 + variable("lane", 8)
    assert channel // 32 == variable("vector", 16) // 4
    assert (channel % 32).slope("lane") == 1
