"""rewarm and the inference runtimes as contenders, each with its best settings and the same threads."""

import re
import shutil
import subprocess
import time

import numpy as np

import rewarm
from benchmarks.harness import OURS, Contender
from rewarm.host import cores

_WARM_UP_SECONDS = 60
_TURN_SECONDS = 0.25  # as often as `rewarm.train` waits for its losses


def warmed(net, call, context):
    """Call until the engine rule has settled, as it does early in any long stream."""
    started = time.perf_counter()
    call()
    undecided = context.engine is None and net.placement.device == "cpu"
    while undecided and net.placement.engine != "opencl" and time.perf_counter() - started < _WARM_UP_SECONDS:
        call()
    return call()


def rewarm_predictor(model, inputs, context, stack):
    net = stack.enter_context(model.on(context.device, context.engine))
    answer = warmed(net, lambda: net.predict(inputs), context)
    return Contender(OURS, lambda: net.predict(inputs), list(answer.values()), engine=net.placement.engine)


class Training:
    """One long run of a `rewarm.Trainer`, stepped in turn with the peers."""

    def __init__(self, source, context, stack, **start):
        where = {"device": context.device, "engine": context.engine, "out": context.folder / f"run-{id(self)}"}
        self.trainer = stack.enter_context(rewarm.Trainer(source, seed=0, quiet=True, **where, **start))
        self.model = self.trainer.model._data
        self.losses, self.steps = self.trainer.step(3), 1
        self.steps = max(round(_TURN_SECONDS / self.advance()), 1)

    def advance(self):
        started = time.perf_counter()
        self.trainer.step(self.steps)
        return (time.perf_counter() - started) / self.steps

    def contender(self, name=OURS):
        losses = [np.array(each) for each in self.losses]
        return Contender(name, self.advance, losses, True, self.trainer.placement.engine)


def runtimes(model, inputs, folder):
    """ONNX Runtime, OpenVINO and OpenCV all get the same export, with fixed shapes."""
    path = folder / "model.onnx"
    model.save(path, shapes={name: array.shape for name, array in inputs.items()})
    outputs = list(model.describe().outputs)
    return [each(path, inputs, outputs) for each in (onnx_runtime, open_vino, open_cv)]


def onnx_runtime(path, inputs, outputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Contender("ONNX Runtime", lambda: session.run(outputs, inputs), session.run(outputs, inputs))


def open_vino(path, inputs, outputs):
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": cores(), "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    results = request.infer(inputs)
    return Contender("OpenVINO", lambda: request.infer(inputs, share_inputs=True), [results[name] for name in outputs])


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
