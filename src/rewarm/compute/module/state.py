"""Read a model's arrays back from the state of one of its modules."""

from collections.abc import Mapping

import numpy as np
import torch

from rewarm.compute.module import network, source
from rewarm.compute.module.layout import sums
from rewarm.errors import ModelError
from rewarm.model.model import ModelData
from rewarm.model.weights import listed


def weights_from(model: ModelData, state: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """`state` is that of `to_torch()`'s module or of the exported source's."""
    graph, (steps, names) = model.graph, network.layout(model)
    steps = [*steps, *source.layout(model)[0]]
    paths = {key: [name] for key, name in names.items()}
    shapes: dict[str, tuple[int, ...]] = {}
    for home in (home for step in steps for home in step.homes):
        paths[home.key].append(home.path)
        shapes.setdefault(home.key, home.shape)
    found = {key: path for key, each in paths.items() for path in reversed(each) if path in state}
    known = {*(path for each in paths.values() for path in each), *(path for step in steps for path in step.tables)}
    optional = {total for *_, total in sums(graph)} | {
        k for k, each in graph.parameters.items() if each.role == "carried"
    }
    missing = [
        names[key] for key in source.exported_graph(model).parameters if key not in found and key not in optional
    ]
    unknown = [path for path in state if path not in known and not str(path).endswith(".num_batches_tracked")]
    if missing or unknown:
        faults = [f"{verb} {listed(map(str, each))}" for verb, each in (("lacks", missing), ("has", unknown)) if each]
        raise ModelError(
            f"The module does not fit {model.origin.name}: it {' and '.join(faults)}. Pass the module itself, not a "
            "wrapper. If its layers were changed, change the definition too, and load that with allow_missing=True."
        )
    weights = {}
    for key, path in found.items():
        array, shape = torch.as_tensor(state[path]).detach().float().cpu().numpy(), graph.parameters[key].shape
        if array.shape not in (shape, shapes.get(key)):
            raise ModelError(
                f"{path} is {array.shape}, but {model.origin.name} needs {shapes.get(key, shape)}. "
                "Change the definition to match, and load that with allow_missing=True."
            )
        if not np.isfinite(array).all():
            raise ModelError(f"{path} holds NaN or infinity. Use the weights from before the training diverged.")
        weights[key] = array.reshape(shape)
    for mean, variance, total in sums(graph):
        if mean in weights:
            # With a total of 1, further training would forget these statistics within a few batches.
            old = model.weights[total].item() if total in model.weights else 0
            share = (old or 1) / (weights[total].item() or np.inf) if total in weights else old or 1
            weights |= {mean: weights[mean] * share, variance: weights[variance] * share}
            weights[total] = np.full(graph.parameters[total].shape, old or 1, np.float32)
    return weights
