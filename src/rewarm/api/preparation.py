"""From a caller's source, weights and data to the model that a run or a test starts from."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewarm.api.model import Model, as_path
from rewarm.data.classes import with_classes
from rewarm.data.sources.arrays import as_arrays
from rewarm.data.sources.iterables import BatchStream
from rewarm.errors import DataError, TrainingError
from rewarm.files.paths import PathLike, existing
from rewarm.formats import dispatch
from rewarm.formats.request import NO_OVERRIDES, Overrides, Purpose, Request
from rewarm.model.model import ModelData
from rewarm.model.ops.quantization import is_quantized
from rewarm.training.folder import home_of
from rewarm.training.options import RunOptions
from rewarm.training.overrides import overridden
from rewarm.training.substitution import with_arrays, with_data

Data = PathLike | Mapping[str, Any] | Iterable[Any] | None


def prepare_training(
    source: Model | PathLike | None,
    *,
    weights: PathLike | None = None,
    resume: PathLike | None = None,
    data: Data = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[ModelData, RunOptions]:
    """Read what a run starts from, and decide its folder."""
    if weights is not None and resume is not None:
        raise TrainingError("Give --weights to start a new run or --resume to continue one, not both.")
    if resume is None and weights is None and not isinstance(source, Model | None) and as_path(source).is_dir():
        source, resume = None, source
    resumed = None if resume is None else existing(as_path(resume))
    if source is None:
        if not (resumed and dispatch.is_native(resumed)):
            raise TrainingError(_why_nothing_to_train(resumed))
        model, arrays = read_with_data(resumed, None, "resume", data, settings, overrides)
    else:
        model, arrays = read_with_data(
            source, resumed or weights, "resume" if resumed else "fine-tune", data, settings, overrides
        )
    if is_quantized(model.graph):
        raise TrainingError(f"{model.origin.name} is quantized. Train its float32 weights, and then quantize again.")
    if not resumed:
        model = replace(model, progress=None, slots={})

    if out is not None:
        folder = as_path(out)
    elif resumed and (home := home_of(resumed)):
        folder = home
    elif model.recipe and model.recipe.folder:
        folder = Path(model.recipe.folder)
    else:
        folder = Path("runs", Path(model.origin.name.replace(":", "-")).name.partition(".")[0] or "model")
    return model, RunOptions(arrays=arrays, folder=folder, exact_folder=out is not None)


def _why_nothing_to_train(resumed: Path | None) -> str:
    if resumed is None:
        return "Say what to train: a solver or definition, or the native snapshot or run folder to resume."
    if resumed.is_dir():
        return (
            f"{resumed} holds no native snapshot. Pass the folder that a run announced at its start; "
            "or, for snapshots of another program, name their solver or definition too."
        )
    return (
        f"{resumed} does not say how to train. Name its solver or definition too: "
        f"rewarm train DEFINITION --resume {resumed}"
    )


def read_with_data(
    source: Model | PathLike,
    weights: PathLike | None,
    purpose: Purpose,
    data: Data,
    settings: Mapping[str, Any] | None,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[ModelData, dict[str, Any] | None]:
    """Return a model whose recipe reads `data`, and the arrays if that is what `data` is."""
    path, arrays = None, None
    if isinstance(data, str | os.PathLike):
        path = existing(as_path(data)).absolute()
    elif isinstance(data, Mapping):
        arrays = as_arrays(data)
    elif isinstance(data, Iterable) and not (isinstance(data, bytes | tuple) or hasattr(data, "shape")):
        if overrides.epochs or overrides.batch:
            raise TrainingError("An iterable has its own batches and no known size. Give steps, not epochs or batch.")
        names = functools.cache(lambda: _input_names(source, purpose, settings))
        arrays = BatchStream(data, names, repeats=purpose != "test")
    elif data is not None:
        raise DataError(
            f"data is a {type(data).__name__}. Give a path, arrays by name: {{'data': x, 'label': y}}, "
            "or a list or other iterable of such batches."
        )
    asked: dict[str, Any] = {
        "weights": None if weights is None else as_path(weights),
        "purpose": purpose,
        "overrides": overrides,
        "data": path,
        "arrays": arrays and {name: array.shape for name, array in arrays.items()},
    }
    if not isinstance(source, Model):
        request = Request(as_path(source), settings={} if settings is None else settings, **asked)
        model, native = dispatch.read(request), dispatch.is_native(request.definition)
    else:
        model = dispatch.read_again(source._frozen(), source._request, {} if settings is None else settings, **asked)
        native = not dispatch.has_definition(source._request)
    if path:
        model = with_data(model, path, replace_sources=native)
    if not arrays:
        model = with_classes(model, renaming=purpose == "fine-tune")
    model = with_arrays(model, arrays, testing=purpose == "test") if arrays else model
    return overridden(model, overrides, arrays, native), arrays


def _input_names(source: Model | PathLike, purpose: Purpose, settings: Mapping[str, Any] | None) -> list[str]:
    """Return the inputs that data must feed, in the definition's order."""
    model = (
        source._frozen()
        if isinstance(source, Model)
        else dispatch.read(Request(as_path(source), settings=settings or {}))
    )
    if not model.recipe:
        if model.origin.family != "torch7":
            raise DataError(
                f"The order of {model.origin.name}'s inputs is not known. Give each batch as a dict by name."
            )
        return [*model.graph.inputs, "target"]
    stage = model.recipe.stages[-1]
    return list((stage.tests[0].graph if purpose == "test" and stage.tests else stage.graph).inputs)
