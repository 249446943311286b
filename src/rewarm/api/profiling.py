"""`rewarm.profile`."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from rewarm.api.arguments import require_text
from rewarm.api.model import Model, load
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import CompileProgress
from rewarm.errors import ModelError, RewarmError
from rewarm.files.paths import PathLike
from rewarm.formats import dispatch
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import with_permission
from rewarm.profiling.comparison import DeviceDifference, largest_difference
from rewarm.profiling.measuring import ProfiledTask, measure
from rewarm.profiling.subjects import Resizing, has_loss
from rewarm.report.profile import Profile


def profile(
    source: Model | PathLike,
    weights: PathLike | None = None,
    *,
    train: bool = False,
    batch: int | None = None,
    size: int | Sequence[int] | None = None,
    runs: int | None = None,
    fused: bool = True,
    device: str = "auto",
    engine: str | None = None,
    precision: str = "default",
    settings: Mapping[str, Any] | None = None,
    python_layers: bool = False,
) -> Profile:
    """Time a prediction, or with `train` a training step, layer by layer. It needs no data and no weights.

    `batch` and `size` (a side, or height and width) replace the declared ones. Without `fused` every layer has rows
    of its own. The result prints as a table.
    """
    sides: Any = (size, size) if isinstance(size, Integral) else size
    if sides is not None and not hasattr(sides, "__len__"):
        raise ModelError(f"size is {size!r:.60}. Give a side, or a height and a width.")
    require_text(device=device, engine=engine, precision=precision)
    if isinstance(source, Model) and (weights is not None or not isinstance(settings, Mapping | None) or settings):
        raise ModelError("This Model is loaded already. Pass its definition's path to use other weights or settings.")
    settings = with_permission(settings, python_layers)
    model = source if isinstance(source, Model) else load(source, weights, settings=settings)
    return profile_on([(device, engine)], model, train, Resizing(batch, sides), runs, fused, precision)[0][0]


def profile_on(
    places: Sequence[tuple[str, str | None]],
    model: Model,
    train: bool,
    resizing: Resizing,
    runs: int | None,
    fused: bool,
    precision: str,
    on_compile: CompileProgress | None = None,
) -> tuple[list[Profile], list[DeviceDifference]]:
    """Profile on each (device, engine). Also return how far the results of the others are from the first's."""
    task = ProfiledTask(profiled(model, train), train, resizing, precision, fused, runs)
    choices = [task.choice(*place) for place in places]
    profiles, results = zip(*(measure(task, choice, on_compile) for choice in choices), strict=True)
    return list(profiles), [largest_difference(results[0], each) for each in results[1:]]


def only_predicts(model: Model) -> bool:
    """Whether there is no backward pass to time, as in a deploy net that ends on the host."""
    return not model._data.recipe and bool(host_layers(model._data.graph))


def profiled(model: Model, train: bool) -> ModelData:
    """Some families leave their recipe out when they are loaded to predict."""
    if train and not has_loss(model._data):
        with contextlib.suppress(RewarmError), warnings.catch_warnings(action="ignore"):
            return dispatch.read_again(model._data, model._request, {}, purpose="fine-tune")
    return model._data
