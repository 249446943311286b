"""rewarm and the inference runtimes as contenders, each with its best settings and the same threads."""

import importlib.util
import math
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import rewarm
from benchmarks.harness import FLOAT32, OURS, Contender
from rewarm.engines.choice import Preference, choose
from rewarm.engines.peak import peak_flops
from rewarm.host import cores

_WARM_UP_SECONDS = 60
_TURN_SECONDS = 0.25  # as often as `rewarm.train` waits for its losses


def warmed(net, call, context):
    """Call until the engine rule has settled, as it does early in any long stream."""
    started = time.perf_counter()
    call()
    undecided = context.engine is None and net.placement.device == "cpu"
    while undecided and net.placement.engine != "native" and time.perf_counter() - started < _WARM_UP_SECONDS:
        call()
    return call()


def seconds_at_peak(flops, placement):
    return flops / peak_flops(choose(placement.device, placement.engine, Preference(True)))


def graph_flops(graph, shapes=None):
    shapes = graph.shapes(shapes)
    return sum(node.op.flops([shapes[value] for value in node.inputs]) for node in graph.nodes)


def rewarm_predictor(model, inputs, context, stack, precision=FLOAT32):
    """In int8 every layer that can be is quantized, as it is for the peers."""
    shapes = {name: array.shape for name, array in inputs.items()}
    with model.on("cpu", "torch", precision="strict") as plain:
        reference = list(plain.predict(inputs).values())
    run = model.quantize(inputs, tolerance=math.inf) if precision == "int8" else model
    net = stack.enter_context(
        run.on(context.device, context.engine, precision="mixed" if precision == "mixed" else "default")
    )
    net.warm_up(shapes)
    answer, placement = list(net.predict(inputs).values()), net.placement
    at_peak = seconds_at_peak(graph_flops(model._data.graph, shapes), placement)
    return Contender(OURS, lambda: net.predict(inputs), answer, False, placement.engine, precision, reference, at_peak)


class Training:
    """One long run of a `rewarm.Trainer`, stepped in turn with the peers."""

    def __init__(self, source, context, stack, **start):
        where = {"device": context.device, "engine": context.engine, "out": context.folder / f"run-{id(self)}"}
        self.trainer = stack.enter_context(rewarm.Trainer(source, seed=0, quiet=True, **where, **start))
        self.model = self.trainer.model._data
        self.precision = start.get("precision", FLOAT32)
        self.losses, self.steps = self.trainer.step(3), 1
        self.steps = max(round(_TURN_SECONDS / self.advance()), 1)

    def advance(self):
        started = time.perf_counter()
        self.trainer.step(self.steps)
        return (time.perf_counter() - started) / self.steps

    def contender(self, name=OURS):
        losses = [np.array(each) for each in self.losses]
        placement, stage = self.trainer.placement, self.model.recipe.stages[0]
        at_peak = seconds_at_peak(3 * stage.parts * graph_flops(stage.graph), placement)
        return Contender(name, self.advance, losses, True, placement.engine, self.precision, peak_seconds=at_peak)


def runtimes(model, inputs, folder, narrow=False):
    """All get the same export, with fixed shapes. With `narrow` they also run in bfloat16 and int8."""
    path = folder / "model.onnx"
    model.save(path, shapes={name: array.shape for name, array in inputs.items()})
    outputs = list(model.describe().outputs)
    found = [each(path, inputs, outputs) for each in (onnx_runtime, open_vino, open_cv, ncnn_net)]
    if narrow:
        small = quantized_by_onnx_runtime(path, inputs)
        found += [each(path, inputs, outputs, "mixed") for each in (open_vino, ncnn_net)]
        found += [each(small, inputs, outputs, "int8") for each in (onnx_runtime, open_vino)]
    return list(filter(None, found))


def quantized_by_onnx_runtime(path, inputs):
    """As its guide advises: prepared first, then QDQ by channel, with unsigned activations."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([inputs])

        def get_next(self):
            return next(self.left, None)

    prepared, small = path.with_name("prepared.onnx"), path.with_name("int8.onnx")
    quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared, small, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return small


def onnx_runtime(path, inputs, outputs, precision=FLOAT32):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Contender(
        "ONNX Runtime", lambda: session.run(outputs, inputs), session.run(outputs, inputs), precision=precision
    )


def open_vino(path, inputs, outputs, precision=FLOAT32):
    """By default it uses bfloat16 where the CPU has it. Elsewhere there is no such contender."""
    import openvino

    core = openvino.Core()
    if precision == "mixed" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": cores()}
    if precision != "int8":
        settings["INFERENCE_PRECISION_HINT"] = "bf16" if precision == "mixed" else "f32"
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    results = request.infer(inputs)
    answer = [results[name] for name in outputs]
    return Contender("OpenVINO", lambda: request.infer(inputs, share_inputs=True), answer, precision=precision)


def ncnn_net(path, inputs, outputs, precision=FLOAT32):
    """Converted by pnnx. It takes one sample at a time, and a net that it cannot run is left out with a note."""
    import ncnn

    if any(len(array) != 1 for array in inputs.values()):
        return None
    definition, weights = path.with_suffix(".ncnn.param"), path.with_suffix(".ncnn.bin")
    if precision == FLOAT32:
        pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
        shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in inputs.values())
        subprocess.run([pnnx, path.name, f"inputshape={shapes}", "fp16=0"], cwd=path.parent, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = cores(), False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = precision == "mixed"
    if not definition.exists() or net.load_param(str(definition)) or net.load_model(str(weights)):
        print("ncnn cannot run this net, and is left out.", file=sys.stderr)
        return None

    def call():
        with net.create_extractor() as extractor:
            for at, array in enumerate(inputs.values()):
                extractor.input(f"in{at}", ncnn.Mat(array[0]))
            return [np.array(extractor.extract(f"out{at}")[1]) for at in range(len(outputs))]

    return Contender("ncnn", call, call(), precision=precision)


def open_cv(path, inputs, outputs):
    import cv2

    cv2.setNumThreads(cores())
    net = cv2.dnn.readNetFromONNX(str(path))

    def call():
        for name, array in inputs.items():
            net.setInput(array, name)
        return net.forward(outputs)

    return Contender("OpenCV", call, [each.copy() for each in call()])


def darknet(definition):
    """Debian's `darknet`, by its own clock. Its timing command takes no weights or input, so it has no answer."""

    def call():
        output = subprocess.run(
            ["darknet", "speed", definition, "1"], capture_output=True, text=True, check=True
        ).stdout
        return float(re.search(r"([\d.]+) sec/eval", output)[1])

    return [Contender("darknet", call, self_timed=True)] if shutil.which("darknet") else []
