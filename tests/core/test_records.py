"""Records behave as frozen dataclasses do."""

import copy
import dataclasses
import pickle

import pytest

from rewarm.model.graph import Graph
from rewarm.model.ops.convolution import Convolution, TransposedConvolution


def test_equality_hashing_copying_and_text():
    op = Convolution(4, (3, 3), groups=2)
    assert op == Convolution(window=(3, 3), groups=2, filters=4) == pickle.loads(pickle.dumps(op)) == copy.deepcopy(op)
    assert (
        len({op, copy.copy(op), dataclasses.replace(op, bias=False), TransposedConvolution(4, (3, 3), groups=2)}) == 3
    )
    assert repr(op).startswith("Convolution(filters=4, window=(3, 3), stride=(1, 1), ")
    one, other = (Graph({}, (), {}, ()) for _ in range(2))
    assert one.names == {} and one.names is not other.names


@pytest.mark.parametrize(
    ("values", "named"), [((4,), {}), ((4, (3,)), {"filters": 4}), ((4, (3,)), {"size": 1}), (range(8), {})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Convolution"):
        Convolution(*values, **named)


def test_nothing_can_be_changed():
    op = Convolution(4, (3, 3))
    for change in (lambda: setattr(op, "filters", 5), lambda: delattr(op, "filters")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            change()
