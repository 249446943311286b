"""What training changes: the arrays in the workspace, and the progress."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.engines.workspace import Workspace
from rewarm.model.job import gradient_name
from rewarm.model.model import ModelData, slot_name
from rewarm.model.recipe import Progress, Stage
from rewarm.model.record import Shape


class _LiveArrays(Mapping[str, np.ndarray]):
    """Looks at one of a workspace's arrays at a time, so that all can be written without a copy of all."""

    def __init__(self, workspace: Workspace[Any], names: Collection[str]) -> None:
        self.workspace, self.names = workspace, dict.fromkeys(names)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return self.workspace.peek(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class TrainState:
    """Weights go by their keys, gradients by `gradient_name`, and the optimizer's state by `slot_name`.

    `version` changes whenever the weights or the optimizer's state do.
    """

    def __init__(self, model: ModelData, workspace: Workspace[Any]) -> None:
        assert model.recipe and model.progress
        self.model, self.stages = replace(model, weights={}, slots={}, notes=(), unmatched=()), model.recipe.stages
        self.workspace = workspace
        self.progress: Progress = model.progress
        self.shapes = {key: each.shape for key, each in model.parameters().items()}

    @property
    def stage(self) -> Stage:
        return self.stages[self.progress.stage]

    @property
    def version(self) -> tuple[int, int]:
        return self.progress.stage, self.progress.step

    def slot_shapes(self) -> dict[str, Shape]:
        slots = self.stage.update.rule.slots
        return {slot_name(slot, key): self.shapes[key] for key in self.stage.trained for slot in slots}

    def slot_names(self) -> list[str]:
        return list(self.slot_shapes())

    def gradient_names(self) -> list[str]:
        return [gradient_name(key) for key in self.stage.trained]

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return self.workspace.read(names)

    def first_non_finite(self) -> str | None:
        keys = self.stage.graph.parameters
        return next((key for key in keys if not _is_finite(self.workspace.peek(key))), None)

    def current(self) -> ModelData:
        weights, slots = self.read(self.shapes), self.read(self.slot_names())
        return replace(self.model, weights=weights, slots=slots, progress=self.progress)

    def live(self) -> ModelData:
        """Return the model without copying it. It holds only until the next step."""
        weights, slots = (_LiveArrays(self.workspace, names) for names in (self.shapes, self.slot_names()))
        return replace(self.model, weights=weights, slots=slots, progress=self.progress)

    def hand_over(self) -> ModelData:
        """Move the model out of the workspace, an array at a time. No step can follow."""

        def taken(name: str) -> np.ndarray:
            array = self.read([name])[name]
            self.workspace.discard([name])
            return array

        self.workspace.discard(self.gradient_names())
        weights, slots = ({name: taken(name) for name in names} for names in (self.shapes, self.slot_names()))
        return replace(self.model, weights=weights, slots=slots, progress=self.progress)


def _is_finite(array: np.ndarray) -> bool:
    """A NaN or an infinity shows in the extremes, which need no array of their own."""
    return not array.size or bool(np.isfinite([array.min(), array.max()]).all())
