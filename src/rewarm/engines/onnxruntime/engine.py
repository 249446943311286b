"""ONNX Runtime as an engine."""

from typing import Any

from rewarm.engines.device import Device
from rewarm.engines.engine import Engine
from rewarm.engines.workspace import Workspace
from rewarm.model.graph import Graph


class OnnxRuntimeEngine(Engine):
    name = "onnxruntime"
    trains = False

    def supports(self, graph: Graph) -> bool:
        from rewarm.engines.onnxruntime.workspace import can_run

        return can_run(graph)

    def open(self, device: Device) -> Workspace[Any]:
        from rewarm.engines.onnxruntime.workspace import OnnxRuntimeWorkspace

        return OnnxRuntimeWorkspace()
