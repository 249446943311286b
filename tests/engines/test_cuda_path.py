"""Every op as a card would get it: on a device that is not the host, and under autocast."""

import contextlib
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rewarm.compute.optimizers import UpdateStep
from rewarm.compute.steps import step_of
from rewarm.model.op import HostOp
from rewarm.model.ops.convolution import FilterBank, Linear
from rewarm.model.ops.losses import ContrastiveDivergence
from rewarm.model.ops.quantization import Quantize
from rewarm.model.ops.sequences import Recurrence
from tests.compiler.nets import residual_net, updating
from tests.engines.test_operator_count import CPU, RULES
from tests.ops.table import all_cases, fullest_job

META = torch.device("meta")  # as foreign as a card, and its tensors have no contents to wait for
CASES = [case for case in all_cases() if not isinstance(case.op, HostOp)]


def zeros(specs, device):
    return {
        name: torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype), device=device) for name, spec in specs.items()
    }


class Strays(TorchDispatchMode):
    """Notes the operators that touch the host's memory, or float64, which MPS lacks and most cards are slow at."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        result = operator(*arguments, **(named or {}))
        tensors = [each for each in tree_leaves((arguments, named, result)) if isinstance(each, torch.Tensor)]
        if any(each.is_cpu or each.dtype == torch.float64 for each in tensors):
            self.found.add(operator.__name__)
        return result


def strays_of_a_warm(step, job):
    state, feed = zeros(job.state(), META), zeros(job.feeds(), META)
    step(state, feed)
    with Strays() as strays:
        step(state, feed)
    return strays.found


# Quantize is one operator of PyTorch's, which has no form for meta tensors.
@pytest.mark.parametrize("case", [case for case in CASES if not isinstance(case.op, Quantize)], ids=str)
def test_no_op_copies_from_the_host_or_waits_for_the_device(case):
    job = fullest_job(case)[0]
    assert not strays_of_a_warm(step_of(job, META), job)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_no_update_does(rule):
    job = updating(residual_net())
    job = replace(job, update=replace(job.update, rule=rule, decay=0.01, clip=1.0))
    assert not strays_of_a_warm(UpdateStep(job, 2**24, bundled=True), job)


def test_a_stray_would_be_noticed():
    job = updating(residual_net())
    assert "_to_copy.default" in strays_of_a_warm(lambda *_: torch.ones(2).to(META), job)
    with pytest.raises(RuntimeError, match="meta"):
        strays_of_a_warm(lambda *_: bool(torch.ones(1, device=META)), job)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_mixed_precision_rounds_only_layers_of_weights_and_no_state(case):
    job, feed, weights = fullest_job(case)

    def outputs(precision):
        given, tensors = ({name: torch.tensor(each) for name, each in arrays.items()} for arrays in (weights, feed))
        state = zeros(job.state(), CPU) | given
        with precision:
            found = step_of(job, CPU)(state, tensors)
        assert torch.bfloat16 not in {each.dtype for each in state.values()}
        return found

    mixed = outputs(torch.autocast("cpu", torch.bfloat16))
    if not isinstance(case.op, FilterBank | Linear | Recurrence | ContrastiveDivergence):
        torch.testing.assert_close(mixed, outputs(contextlib.nullcontext()), rtol=0, atol=0, equal_nan=True)
