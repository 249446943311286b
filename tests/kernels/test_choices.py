"""What is chosen for a problem. Nothing here needs a device."""

import math
from dataclasses import replace

import pytest

import rewarm
from benchmarks import caffe_nets
from rewarm.compiler.kernels import routines
from rewarm.compiler.kernels.contract import Epilogue
from rewarm.compiler.pipeline import compile
from rewarm.compute.tracing import trace
from rewarm.model.job import Spec, prediction_job
from tests.export.nets import block, section
from tests.kernels.rig import CPU, GPU, problem


def passes(shape, target=CPU):
    return [
        routines.convolution(shape, Epilogue(), target),
        routines.convolution_input_gradient(shape, Epilogue(), target),
        routines.convolution_weight_gradient(shape, target),
    ]


@pytest.mark.parametrize("name", ["yolov3_tiny", "resnet"])
def test_at_batch_one_a_card_s_work_is_in_launches_that_fill_it(name, tmp_path):
    text, suffix = (caffe_nets.resnet(), ".prototxt") if name == "resnet" else (yolov3_tiny(), ".cfg")
    (tmp_path / f"net{suffix}").write_text(text)
    graph = rewarm.load(tmp_path / f"net{suffix}")._data.graph
    job = prediction_job(graph, {name: Spec(shape) for name, shape in graph.inputs.items()})
    launches = compile(trace(job), replace(GPU, compute_units=28, local_memory=48 * 1024)).launches
    small = [each for each in launches if math.prod(each.grid) // math.prod(each.group) < 4 * 28]
    assert sum(each.work for each in small) < 0.1 * sum(each.work for each in launches)


def yolov3_tiny():
    def pool(stride):
        return section("maxpool", size=2, stride=stride)

    head = block(255, 1, activation="linear") + section("yolo", num=3, classes=80)
    text = section("net", width=416, height=416, channels=3)
    text += "".join(block(16 << at) + pool(2 if at < 5 else 1) for at in range(6))
    text += block(1024) + block(256, 1) + block(512) + head + section("route", layers=-4) + block(128, 1)
    return text + section("upsample", stride=2) + section("route", layers="-1,8") + block(256) + head


def test_winograd_can_be_turned_off():
    shape = problem(4, 64, 64, 32, 3, padding=1)
    assert {each.label for each in passes(shape)} == {"winograd"}
    assert {each.label for each in passes(shape, replace(CPU, winograd=False))} == {"direct"}
    assert [passes(shape, replace(GPU, winograd=on))[0].label for on in (True, False)] == ["winograd", "tiled"]


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize(("channels", "window"), [(16, 3), (512, 3), (64, 1), (24, 4)])
def test_scratch_does_not_grow_with_the_batch(channels, window, target):
    small, large = (passes(problem(batch, channels, channels, 64, window, padding=1), target) for batch in (16, 160))
    for few, many in zip(small, large, strict=True):
        assert sum(many.scratch.values()) <= 1.1 * sum(few.scratch.values())


def test_the_chunks_of_a_batch_share_their_kernels():
    for routine in passes(problem(32, 512, 512, 28, 3, padding=1)):
        assert len(routine.launches) > 6
        assert len({each.source for each in routine.launches}) <= 3


def test_fixed_weights_of_all_shapes_are_packed_by_one_kernel():
    shapes = [problem(1, 3, 16, 32, 3), problem(1, 512, 256, 7, 1), problem(1, 32, 32, 9, 3, groups=32)]
    packing = [passes(replace(shape, fixed_weights=True))[0].launches[0] for shape in shapes]
    assert {each.arrays for each in packing} == {("w", "packed")}
    assert len({each.source for each in packing}) == 1


@pytest.mark.parametrize(("channels", "size", "window"), [(64, 112, 3), (512, 14, 3), (256, 28, 1), (3, 224, 7)])
def test_many_cores_all_get_work(channels, size, window):
    shape = problem(8, channels, max(channels, 64), size, window, padding=window // 2)
    for routine in passes(shape, replace(CPU, compute_units=32)):
        assert max(math.prod(each.grid) for each in routine.launches) >= 32
