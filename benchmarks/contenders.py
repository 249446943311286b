"""rewarm and the inference runtimes as contenders, each with its best settings and the same threads."""

import queue
import re
import shutil
import subprocess
import threading
import time
from dataclasses import replace

import numpy as np

from benchmarks.harness import OURS, Contender
from rewarm.api.training import prepare_training
from rewarm.host import cores
from rewarm.training.run import run_training

_WARM_UP_SECONDS = 60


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
    """One long run of the loop behind `rewarm.train`, held up at each of its reports while the peers take a turn."""

    def __init__(self, source, context, stack, **start):
        self.model, options = prepare_training(source, out=context.folder / f"run-{id(self)}", **start)
        options = replace(options, device=context.device, engine=context.engine, seed=0, listeners=[self.hear])
        self.turns, self.reports, self.losses, self.engine = queue.Queue(), queue.Queue(), [], ""
        thread = threading.Thread(target=self.train, args=(options,))
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.turns.put, False)
        while len(self.losses) < 3:
            self.advance()

    def train(self, options):
        try:
            if self.turns.get():
                run_training(self.model, options)
        except BaseException as error:
            self.reports.put(error)

    def hear(self, event):
        if event.kind == "start":
            self.engine = event["engine"]
        if event.kind == "steps":
            self.losses += event["losses"]
            self.reports.put(len(event["losses"]))
            if not self.turns.get():
                raise SystemExit

    def advance(self):
        started = time.perf_counter()
        self.turns.put(True)
        steps = self.reports.get()
        if isinstance(steps, BaseException):
            raise steps
        return (time.perf_counter() - started) / steps

    def contender(self, name=OURS):
        return Contender(name, self.advance, [np.array(each) for each in self.losses[:3]], True, self.engine)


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
