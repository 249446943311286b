"""What a model keeps of its Caffe files, so that it can be written back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rewarm.errors import FormatError
from rewarm.formats.caffe.layer import Holder, Slot
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.text import parse
from rewarm.model.model import ModelData, Origin

FAMILY = "caffe"


@dataclass(frozen=True)
class Documents:
    """The texts of the net that predicts and of the solver, the layers with blobs, and those that are trained."""

    net: str
    solver: str
    holders: Mapping[str, Holder]
    trained: tuple[str, ...]

    def origin(self, name: str) -> Origin:
        layers = {label: [holder.name, holder.type, holder.slots] for label, holder in self.holders.items()}
        texts = {
            "net": self.net,
            "solver": self.solver,
            "blobs": json.dumps({"layers": layers, "trained": self.trained}),
        }
        return Origin(FAMILY, name, {title: text.encode(errors="replace") for title, text in texts.items()})

    @classmethod
    def of(cls, origin: Origin) -> "Documents":
        if origin.family != FAMILY:
            raise FormatError(
                f"A {origin.family} model cannot be written as Caffe files. Save it as .onnx or .safetensors."
            )
        try:
            net, solver, blobs = (origin.documents[title].decode() for title in ("net", "solver", "blobs"))
            listing = json.loads(blobs)
            holders = {
                label: Holder(name, kind, [Slot(key, tuple(shape)) for key, shape in slots])
                for label, (name, kind, slots) in listing["layers"].items()
            }
            return cls(net, solver, holders, tuple(label for label in listing["trained"] if label in holders))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FormatError("This model's Caffe definition is lost or damaged. Load it from its prototxt.") from error


def solver_of(model: ModelData) -> Message:
    """Return the solver that the model was read from, without its nets; an empty one if there was none."""
    return parse(Documents.of(model.origin).solver, "Solver", "the model's solver")


def output_files(model: ModelData) -> dict[Path, dict[str, str]]:
    """Return the file of each HDF5Output layer, with the blob of each of its data sets."""
    layers = parse(Documents.of(model.origin).net, "Net", "the model's net").layer
    return {
        Path(layer.hdf5_output_param.file_name): dict(
            zip(("data", "label", *layer.bottom[2:]), layer.bottom, strict=False)
        )
        for layer in layers
        if layer.type == "HDF5Output" and layer.hdf5_output_param.file_name
    }
