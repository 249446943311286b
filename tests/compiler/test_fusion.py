"""What the planner makes of whole jobs. None of this needs a device."""

from dataclasses import replace

import pytest
import torch

from rewarm.compiler.ir.steps import LoopNest, RoutineCall
from rewarm.compiler.pipeline import compile, scheduled
from rewarm.compiler.target import Target
from rewarm.compute.tracing import trace, trace_step
from rewarm.errors import DeviceError, OutOfMemoryError
from rewarm.model.job import Spec, gradient_name
from rewarm.model.ops.pointwise import Activation
from rewarm.model.optimizers import Adam
from tests.compiler.nets import Net, branching_net, gradients, predicting, residual_net, updating

CPU = Target("cpu", 2, 8, 4096, (4096,) * 3, 2**19)


def plan_of(job, slab_limit=2**32, fused=True):
    return compile(trace(job), replace(CPU, slab_limit=slab_limit, fused=fused))


def steps_of(job):
    return scheduled(trace(job), CPU).steps


def test_norm_activation_pool_and_residual_run_inside_the_convolutions():
    layers = {launch.layers for launch in plan_of(predicting(residual_net(statistics="stored"))).launches}
    assert ("stem", "stem norm", "stem leaky", "pool") in layers
    assert ("conv0", "conv0 norm", "sum0", "relu0") in layers


def test_unfused_launches_belong_to_one_layer_each():
    for job in (predicting(residual_net(statistics="stored")), gradients(residual_net())):
        launches = plan_of(job, fused=False).launches
        assert max(len(launch.layers) for launch in launches) == 1
        assert {"stem norm", "pool", "relu0"} <= {layer for launch in launches for layer in launch.layers}


def test_convolutions_write_straight_into_a_concatenation():
    steps = steps_of(predicting(branching_net()))
    first, second, last = [step for step in steps if isinstance(step, RoutineCall)][:3]
    assert first.result.array is second.result.array is last.operands[0].array
    assert (first.row_stride, second.result.offset) == (16, 8)
    assert not any("joined" in step.layers for step in steps)


def test_work_on_weights_alone_is_done_once_when_predicting():
    plan = plan_of(predicting(residual_net(statistics="stored")))
    once, always = ({place.key for each in part for place in each.arguments} for part in (plan.prologue, plan.launches))
    assert "stem norm/1" in once - always
    assert not plan_of(gradients(residual_net())).prologue


def test_an_update_is_one_pass_over_each_parameter_and_needs_no_scratch():
    job = updating(residual_net(), Adam())
    passes = [{array.home.name for array in step.writes} for step in steps_of(job)]
    for key in job.trained:
        assert sum({key, f"$mean/{key}", f"$squares/{key}"} <= names for names in passes) == 1
    assert plan_of(job).live <= 256


def test_weight_gradients_go_straight_into_their_state():
    written = {
        step.result.array.home.name for step in steps_of(gradients(residual_net())) if isinstance(step, RoutineCall)
    }
    assert {gradient_name(key) for key in ("stem/0", "conv0/0", "scores/0")} <= written


def test_backward_work_is_credited_to_its_layer():
    steps = steps_of(gradients(residual_net()))
    backward = {layer for step in steps if step.phase == "backward" for layer in step.layers}
    assert {"stem", "stem norm", "pool", "conv0", "scores", "loss"} <= backward


@pytest.mark.parametrize("accumulates", [False, True])
def test_checkpoints_trade_work_for_memory(accumulates):
    graph = residual_net(16, batch=16, side=64)
    whole, cut = (plan_of(gradients(graph, checkpoints=at, accumulates=accumulates)) for at in ((), (4, 20, 36, 52)))
    assert cut.need < 0.55 * whole.need
    assert len(cut.launches) > len(whole.launches)
    assert all(sum(plan.slabs) <= 1.1 * plan.live for plan in (whole, cut))


def test_an_array_past_the_cap_is_refused_by_its_layer():
    with pytest.raises(OutOfMemoryError, match=r"Layer 'stem' needs one array .* at most 65,536"):
        plan_of(gradients(residual_net(side=64)), slab_limit=2**16)


def test_an_op_that_cannot_be_compiled_is_an_error_that_names_the_layer():
    def step(state, feed, observer):
        with observer.scope("odd one", "forward"):
            return {"y": torch.linalg.inv(feed["x"])}

    with pytest.raises(DeviceError, match=r"Layer 'odd one' cannot be compiled.*inv"):
        trace_step(step, {}, {"x": Spec((3, 3))})


def test_names_from_files_stay_out_of_the_source():
    net = Net()
    x = net.block("*/ evil() /*", net.input("data", (2, 3, 4, 4)), 4, "batch")
    plan = plan_of(gradients(net.classify(net.layer('"; evil', Activation("tanh"), x))))
    assert not any("evil" in kernel.source for kernel in plan.kernels.values())


def test_equal_layers_share_their_kernels():
    few, many = (plan_of(gradients(residual_net(blocks, batch=16, side=64))) for blocks in (4, 12))
    assert len(many.launches) > 2 * len(few.launches)
    assert len(many.kernels) <= len(few.kernels) + 2


def test_long_chains_and_wide_sums_stay_within_a_kernels_limits():
    def step(state, feed, observer):
        x = sum(state.values())
        for _ in range(1500):
            x = x.flip(0) * x
        return {"y": x}

    steps = scheduled(trace_step(step, {f"w{at}": Spec((50,)) for at in range(100)}, {}), CPU).steps
    assert all(isinstance(each, LoopNest) and len(each.reads | each.writes) <= 40 for each in steps)
