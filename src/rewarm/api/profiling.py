"""`rewarm.profile`."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from rewarm.api.model import Model, load
from rewarm.errors import ModelError, RewarmError
from rewarm.files.paths import PathLike
from rewarm.formats import dispatch
from rewarm.model.model import ModelData
from rewarm.profiling.measuring import ProfiledTask, measure
from rewarm.profiling.subjects import Resizing, has_loss
from rewarm.report.profile import Profile


def profile(
    source: Model | PathLike,
    weights: PathLike | None = None,
    *,
    train: bool = False,
    batch: int | None = None,
    size: Sequence[int] | None = None,
    runs: int | None = None,
    fused: bool = True,
    device: str = "auto",
    engine: str | None = None,
    precision: str = "default",
    settings: Mapping[str, Any] | None = None,
) -> Profile:
    """Time a prediction, or with `train` a training step, layer by layer. It needs no data and no weights.

    `batch` and `size` (height, width) replace the declared ones. Without `fused` every layer has rows
    of its own. The result prints as a table.
    """
    if isinstance(source, Model) and (weights is not None or settings):
        raise ModelError("This Model is loaded already. Pass its definition's path to use other weights or settings.")
    model = source if isinstance(source, Model) else load(source, weights, settings=settings)
    task = ProfiledTask(profiled(model, train), train, Resizing(batch, size), precision, fused, runs)
    return measure(task, task.choice(device, engine))[0]


def profiled(model: Model, train: bool) -> ModelData:
    """Some families leave their recipe out when they are loaded to predict."""
    if train and not has_loss(model._data):
        with contextlib.suppress(RewarmError), warnings.catch_warnings(action="ignore"):
            return dispatch.read_again(model._data, model._request, {}, purpose="fine-tune")
    return model._data
