"""An upscaler from a whole image of any size to a whole image, as chaiNNer and other image tools expect."""

from dataclasses import dataclass

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.onnx.tensors import Body, OnnxGraph, Tensor
from rewarm.formats.onnx.translation import GraphTranslation
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.tasks.upscaling import (
    ImageTranslation,
    UpscaleGeometry,
    Upscaling,
    accepted_sides,
    geometry_of,
    next_side,
    stated_enlargement,
)
from rewarm.model.weights import for_prediction


@dataclass(frozen=True)
class Framing:
    """Enlarge by `enlarge` with nearest neighbour, repeat the edges up to one of `sides`, run, and crop."""

    geometry: UpscaleGeometry
    sides: range
    enlarge: int

    @classmethod
    def of(cls, model: ModelData) -> "Framing":
        geometry, task = geometry_of(model.graph), model.task
        if geometry is None or isinstance(task, ImageTranslation) or (isinstance(task, Upscaling) and task.standardise):
            raise ModelError(f"{model.origin.name} is no upscaler of plain images in 0..1. Export it without any_size.")
        enlarge = 1 if geometry.scale > 1 else stated_enlargement(task, model.origin.name)
        return cls(geometry, accepted_sides(model.graph, geometry), enlarge)

    @property
    def spare(self) -> int:
        """The output's pixels before the image's first."""
        return self.geometry.margin * self.geometry.scale - self.geometry.border

    def padded(self, images: np.ndarray) -> np.ndarray:
        """What the file gives its network, in NumPy."""
        images, margin = images.repeat(self.enlarge, 2).repeat(self.enlarge, 3), self.geometry.margin
        amounts = [(margin, next_side(self.sides, side + 2 * margin) - side - margin) for side in images.shape[2:]]
        return np.pad(images, [(0, 0), (0, 0), *amounts], "edge")

    def cropped(self, output: np.ndarray, images: np.ndarray) -> np.ndarray:
        """What the file makes of its network's output, in NumPy."""
        whole = output.reshape(*images.shape[:2], *map(self.geometry.side, self.padded(images).shape[2:]))
        height, width = (side * self.enlarge * self.geometry.scale for side in images.shape[2:])
        return whole[:, :, self.spare :, self.spare :][:, :, :height, :width].clip(0, 1)


def translate(model: ModelData, graph: Graph) -> Body:
    framing, net, [name], output = Framing.of(model), OnnxGraph(layer="padding"), graph.inputs, graph.outputs[0]
    geometry, sides, margin = framing.geometry, framing.sides, framing.geometry.margin
    given = image = Tensor(net, name=name, dimensions=("batch", geometry.channels, "height", "width"))
    if framing.enlarge > 1:
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        image = image.then("Resize", None, net.tensor([1, 1, framing.enlarge, framing.enlarge]), **nearest)
    sizes = [image.size(2), image.size(3)]
    steps = [((size + (2 * margin - sides.start)).at_least(0) + (sides.step - 1)) // sides.step for size in sizes]
    padded_sizes = [count * sides.step + sides.start for count in steps]
    amounts = [(margin, new - old - margin) for new, old in zip(padded_sizes, sizes, strict=True)]
    padded = image.pad(4, amounts, mode="edge")
    translation = GraphTranslation(graph, for_prediction(model, graph), {name: padded}, graph.inputs, net)
    net.layer = "cropping"
    made_sizes = (size * geometry.scale - 2 * geometry.border for size in padded_sizes)
    result = translation.values[graph.value(output)].reshape(-1, geometry.channels, *made_sizes)
    for axis, size in enumerate(sizes, 2):
        result = result.slice(axis, framing.spare, size * geometry.scale + framing.spare)
    result = result.then("Clip", 0, 1)
    result.dimensions = ("batch", geometry.channels, f"{output}_height", f"{output}_width")
    translation.inputs = {name: given}
    return translation.finish({output: result}, {})
