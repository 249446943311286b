"""Keep the parameters that a script sees and those on the device the same."""

import functools
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from rewarm.compat.caffe.blob import Blob, Buffer
from rewarm.compat.mode import Mode
from rewarm.engines.choice import EngineChoice, Preference, choose
from rewarm.engines.device import Placement
from rewarm.engines.workspace import Arrays, Workspace
from rewarm.model.graph import Graph, Parameter
from rewarm.model.job import LOSS_RING, LOSSES, Job, gradient_name
from rewarm.model.model import ModelData, Origin, slot_name
from rewarm.model.optimizers import Momentum
from rewarm.tasks.predictor import Predictor

MODE = Mode()

_EAGER = Preference(False, "the script has not repeated its passes enough to gain from compiling")
VARYING = Preference(False, "kernels are compiled for one shape, and the script's keep changing")
_MAX_PREDICTORS = 8  # each has its own copy of its weights
_MAX_RESTARTS = 3  # a predictor keeps the weights that it was opened with, so each edit costs a new one


class Replayable(Protocol):
    """A pass that may have to run again. `then` gets the values of its `keys` that have changed since."""

    keys: Collection[str]
    then: dict[str, np.ndarray]


class Runtime:
    """The parameters of a net, or of all nets of a solver, and the device that they are on.

    As long as a net only predicts, its segments are `Predictor`s and as fast as any. Once it learns, or its weights
    keep being edited, all moves to one workspace. That holds each gradient times `scale`.
    """

    def __init__(self, name: str, scale: float = 1.0) -> None:
        self.name, self.scale = name, scale
        self.parameters: dict[str, Parameter] = {}
        self.blobs: dict[str, Blob] = {}
        self.passes: weakref.WeakSet[Replayable] = weakref.WeakSet()
        self.only_predicts = True
        self._given: dict[str, np.ndarray | None] = {}  # by state name: the host's array that the device was given
        self._readers: dict[str, Any] = {}
        self._predictors: dict[int, Predictor] = {}
        self._restarts = 0
        self._workspaces: list[Workspace[Any]] = []
        self._names: set[str] = set()
        self._request, self._preference = MODE.request("cpu"), _EAGER
        self._choice: EngineChoice | None = None
        self._postponed: tuple[Job, Arrays] | None = None
        self._before_update: dict[str, np.ndarray] = {}
        weakref.finalize(self, _close, self._predictors, self._workspaces)

    @property
    def placement(self) -> Placement:
        self._follow_mode()
        return next((each.placement for each in self._predictors.values()), None) or self._chosen().placement

    def _chosen(self) -> EngineChoice:
        self._choice = self._choice or choose(*self._request, self._preference)
        return self._choice

    @property
    def workspace(self) -> Workspace[Any]:
        if not self._workspaces:
            _close(self._predictors, [])
            self.only_predicts = False
            self._workspaces.append(self._chosen().open())
            self.write({key: self._shaped(key, flat) for key, flat in self._given.items() if key in self.parameters})
            self.write({LOSSES: np.zeros(LOSS_RING, np.float32)})
        return self._workspaces[0]

    def prefer(self, preference: Preference) -> None:
        """Move to the engine that suits the work from now on, unless one was asked for. `VARYING` is final."""
        if self._preference is not VARYING and (
            preference is VARYING or preference.compiled != self._preference.compiled
        ):
            self._preference = preference
            self._move()

    def _follow_mode(self) -> None:
        if (request := MODE.request("cpu")) != self._request:
            self._request = request
            _close(self._predictors, [])
            self._move()

    def _move(self) -> None:
        before, self._choice = self._choice, None
        if self._workspaces and before:
            after = self._chosen()
            if (after.device, after.placement.engine) != (before.device, before.placement.engine):
                state = self.workspace.read(self._names)
                _close({}, self._workspaces)
                self._workspaces.append(after.open())
                self.write(state)

    def write(self, arrays: Arrays) -> None:
        self.workspace.write(arrays)
        self._names.update(arrays)

    def discard(self, names: Collection[str]) -> None:
        self.workspace.discard(names)
        self._names.difference_update(names)

    def read(self, keys: Iterable[str]) -> dict[str, np.ndarray]:
        """Return what the device holds. A postponed update is not in it."""
        known = {key: self._shaped(key, self._given[key]) if key in self._given else None for key in keys}
        newer = [key for key, array in known.items() if array is None]
        held = {key: array for key, array in known.items() if array is not None}
        return held | (self.workspace.read(newer) if newer else {})

    def _shaped(self, key: str, flat: np.ndarray | None) -> np.ndarray:
        shape = self.parameters[key].shape
        return np.zeros(shape, np.float32) if flat is None else flat.reshape(shape)

    def _is_on_device(self, name: str, buffer: Buffer) -> bool:
        if buffer.pending is not None and buffer.pending is self._readers.get(name):
            return True
        buffer.compared = True
        flat = buffer.value()
        return name in self._given and flat is self._given[name]

    def send_weights(self, keys: Iterable[str]) -> None:
        """Bring the device up to date with the solver's last update, and with the script's edits."""
        self._follow_mode()
        self.settle()
        blobs, given, readers = self.blobs, self._given, self._readers
        # Every pass comes by here, so the usual cases are ruled out without a call.
        suspects = (
            key
            for key in keys
            if (each := blobs[key]._data).lent
            or (each.pending is not readers.get(key) if each.pending else each.frozen is not given.get(key, False))
        )
        edited = [key for key in suspects if not self._is_on_device(key, blobs[key]._data)]
        if not edited:
            return
        known = [key for key in edited if key in self._given or key in self._names]
        self.preserve(known)
        self._given.update({key: self.blobs[key]._data.frozen for key in edited})
        if known and self._predictors:
            _close(self._predictors, [])
            self._restarts += 1
        if self._workspaces or self._restarts > _MAX_RESTARTS:
            self.write({key: self._shaped(key, self._given[key]) for key in edited})

    def send_gradients(self, keys: Iterable[str], needed: bool = False) -> bool:
        """Return whether any diff is not zero. If all are, they are only written where they are `needed`."""
        buffers = {key: self.blobs[key]._diff for key in keys}
        stale = {key: each for key, each in buffers.items() if not self._is_on_device(gradient_name(key), each)}
        any_set = any(each.pending or each.frozen is not None for each in buffers.values())
        for key, buffer in stale.items():
            name = gradient_name(key)
            if any_set or needed or name not in self._names:
                self.write({name: self._shaped(key, buffer.frozen) * np.float32(self.scale)})
                self._given[name] = buffer.frozen
        return any_set

    def preserve(self, keys: Collection[str]) -> dict[str, np.ndarray]:
        """Give the passes that may run again the present values of `keys`, which are about to change."""
        old: dict[str, np.ndarray] = {}
        for each in self.passes if keys else ():
            wanted = [key for key in keys if key in each.keys and key not in each.then]
            old |= self.read(key for key in wanted if key not in old)
            each.then.update({key: old[key] for key in wanted})
        return old

    def predict(self, graph: Graph, inputs: Arrays, outputs: tuple[str, ...]) -> dict[str, np.ndarray] | None:
        """Return None if the graph must run in the workspace."""
        if self.only_predicts and id(graph) not in self._predictors and len(self._predictors) < _MAX_PREDICTORS:
            model = ModelData(graph, Origin("caffe", self.name), self.read(graph.parameters))
            self._predictors[id(graph)] = Predictor(model, *self._request)
        predictor = self._predictors.get(id(graph))
        return predictor.predict(inputs, outputs) if predictor else None

    def changed(self, keys: Iterable[str], gradients: bool = False) -> None:
        """Note that a job has written these parameters, or their gradients."""
        for key in keys:
            name, blob = gradient_name(key) if gradients else key, self.blobs[key]
            self._given.pop(name, None)
            if name not in self._readers:
                self._readers[name] = functools.partial(self._fetch, name, self.scale if gradients else 1.0)
            (blob._diff if gradients else blob._data).defer(self._readers[name])

    def _fetch(self, name: str, scale: float, buffer: Buffer) -> None:
        self.settle()
        array = self.workspace.read([name])[name]
        buffer.assign(array if scale == 1 else array / np.float32(scale))
        self._given[name] = buffer.frozen

    def add_state(self, arrays: Mapping[str, Any]) -> None:
        """Give the workspace zeros for those of the arrays, or of their specs, that it lacks."""
        self.write({name: np.zeros(each.shape, np.float32) for name, each in arrays.items() if name not in self._names})

    def update(self, job: Job, feed: Arrays) -> None:
        """Apply the gradients, but not before the result is needed.

        Until then the last pass can run again as it was, at no cost in copies of the weights.
        """
        self.send_weights(job.trained)
        self.send_gradients(job.trained, needed=True)
        self._postponed, self._before_update = (job, feed), {}
        for key in job.trained:
            self._given.pop(gradient_name(key), None)
            diff = self.blobs[key]._diff
            diff.pending = functools.partial(self._fetch_step, job, key)
        self.changed(job.trained)
        for key in job.trained:
            if (diff := self.blobs[key]._diff).pending:
                diff.defer(diff.pending)

    def settle(self) -> None:
        if self._postponed:
            (job, feed), self._postponed = self._postponed, None
            self._before_update = self.preserve(job.trained)
            if not _keeps_its_step(job):
                shown = [key for key in job.trained if self.blobs[key]._diff.pending and key not in self._before_update]
                self._before_update |= self.workspace.read(shown)
            self.workspace.run(self.workspace.prepare(job), feed)
            for key in job.trained:
                self._given.pop(key, None)

    def _fetch_step(self, job: Job, key: str, buffer: Buffer) -> None:
        """After an update, Caffe's diffs hold what was subtracted from the weights."""
        self.settle()
        if _keeps_its_step(job):
            name = slot_name(Momentum.slots[0], key)
            buffer.assign(self.workspace.read([name])[name])
        else:
            buffer.assign(self._before_update.pop(key) - self.workspace.read([key])[key])


def _keeps_its_step(job: Job) -> bool:
    return job.update is not None and isinstance(job.update.rule, Momentum)


def _close(predictors: dict[int, Predictor], workspaces: list[Workspace[Any]]) -> None:
    while predictors:
        predictors.popitem()[1].close()
    while workspaces:
        workspaces.pop().close()
