"""`caffe.get_solver` and the solver classes.

The steps are made here and not by `rewarm.training`, as a script may change a net's blobs, diffs and shapes between
any two. The update, the schedule, the log and the snapshots are those of `caffe train`.
"""

import math
import os
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rewarm.compat.caffe.building import Setting, set_random_seed
from rewarm.compat.caffe.log import GLOG, SolverLines, weighted_lines
from rewarm.compat.caffe.net import Net
from rewarm.engines import cost_model
from rewarm.errors import ModelError, warn
from rewarm.files.paths import PathLike, existing, find
from rewarm.formats.caffe.definition import Phase, open_definition
from rewarm.formats.caffe.matching import history_order, matched_history
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.solver import schedule_of, snapshot_files, snapshot_prefix, update_of
from rewarm.formats.caffe.stored import read_solver_state
from rewarm.formats.caffe.writer import write_history
from rewarm.model.graph import Graph
from rewarm.model.job import SETTINGS, Job
from rewarm.model.model import slot_name
from rewarm.model.recipe import Recipe, Stage, due

_STEADY = 8  # steps on one shape, after which a script that chooses the shapes is expected to keep it


class SolverParameter:
    """The solver's fields. Of those that are assigned, the schedule's and the intervals take effect."""

    def __init__(self, message: Message) -> None:
        vars(self).update(_message=message, _schedule=schedule_of(message))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._message, name)

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self._message, name)
        changed = self._message.changed(**{name: value})
        if update_of(changed) != update_of(self._message) or name == "iter_size":
            raise AttributeError(f"A solver's {name} cannot be changed. Set it in the file.")
        vars(self).update(_message=changed, _schedule=schedule_of(changed))


class Solver:
    """As in pycaffe, a subclass names the update rule, whatever `type` the file states."""

    _type: ClassVar[str | None] = None

    def __init__(self, solver_file: PathLike) -> None:
        definition = open_definition(existing(os.fsdecode(solver_file)), Message("State"))
        if definition.solver is None:
            raise ModelError(f"{definition.path} is a net, not a solver. Pass the solver that names it.")
        message = definition.solver.changed(type=self._type) if self._type else definition.solver
        self._path, self._update = definition.path, update_of(message)
        self.param = SolverParameter(message)
        if message.random_seed >= 0:
            set_random_seed(message.random_seed)
        setting = Setting(definition.path.stem, {}, 1 / message.iter_size)
        self._runtime, self._runtime.only_predicts = setting.runtime, False
        self.net = _net(definition.training, setting)
        keys = dict.fromkeys(key for layer in self.net._wired for key in layer.keys)
        graph = Graph({}, (), {key: self._runtime.parameters[key] for key in keys}, ())
        self._job = Job("update", graph, trained=graph.trainable(), update=self._update)
        self._slots = {
            slot_name(slot, key): graph.parameters[key] for key in self._job.trained for slot in self._update.rule.slots
        }
        self.test_nets = [_net(each, setting) for each in definition.tests]
        for name in (name.strip() for each in message.weights for name in each.split(",")):
            for net in (self.net, *self.test_nets):
                net.copy_from(find(name, definition.path))
        self._iter, self._steps_made, self._next_weighing = 0, 0, 1
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._lines = SolverLines(GLOG, message.average_loss)

    @property
    def iter(self) -> int:
        return self._iter

    @property
    def lr(self) -> float:
        return float(self.param._schedule.at(self._iter))

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        self._callbacks.append((on_start, on_gradients_ready))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def step(self, iters: int) -> None:
        """Make `iters` updates, with the tests, log lines and snapshots that fall among them."""
        settings, last = self.param._message, self._iter + iters
        window, display = max(settings.average_loss, 1), settings.display
        test_interval, snapshot = settings.test_interval, settings.snapshot
        self._lines.forget_losses(window)
        while self._iter < last:
            self._weigh_compiling(last - self._iter)
            self.net.clear_param_diffs()
            if due(self._iter, test_interval) and (self._iter or settings.test_initialization):
                self._test_all()
            for on_start, _ in self._callbacks:
                on_start()
            shown_soon = display and -self._iter % display < window
            self._take_gradients(observed=bool(shown_soon or self._callbacks or last - self._iter <= window))
            if due(self._iter, display):
                self._lines.display(self._iter, display)
                self._log_outputs(
                    "Train", self.net, {name: self.net.blobs[name]._values() for name in self.net.outputs}
                )
            for _, on_gradients_ready in self._callbacks:
                on_gradients_ready()
            self.apply_update()
            if due(self._iter, snapshot):
                self.snapshot()

    def _take_gradients(self, observed: bool) -> None:
        loss, parts = 0.0, self.param._message.iter_size
        for _ in range(parts):
            self.net._passes.forget()
            self.net._passes.forward_backward(observed)
            loss += self.net._loss() / parts if observed else 0
        self._steps_made += 1
        if observed:
            self._lines.losses.append(loss)
            if not math.isfinite(loss):
                warn(f"The loss of {self._path} is {loss}. Lower base_lr, or check the data's scale.")

    def _weigh_compiling(self, ahead: int) -> None:
        """Weigh the steps made and those asked for, each time that their number has doubled."""
        steps = self._steps_made + ahead
        scripted = self.net.inputs or any(layer.type == "Python" for layer in self.net.layers)
        if steps < self._next_weighing or (scripted and self._steps_made < _STEADY):
            return
        self._next_weighing = 2 * steps
        stretches = self.net._passes.stretches(0, len(self.net.layers) - 1)
        segments = [self.net._builder.segment(layers) for layers, _ in stretches if not layers[0].on_host]
        if segments:
            graph = max((each.graph for each in segments), key=cost_model.flops)
            self._runtime.prefer(cost_model.for_training(Recipe((self._stage(graph),)), steps))

    def _stage(self, graph: Graph) -> Stage:
        settings, schedule = self.param._message, self.param._schedule
        return Stage("train", graph, (), self._job.trained, self._update, schedule, 0, parts=settings.iter_size)

    def apply_update(self) -> None:
        """Update the weights by their diffs, and count an iteration."""
        rate, momentum = self.lr, self.param._message.momentum
        if due(self._iter, self.param._message.display):
            self._lines.rate(self._iter, rate)
        if self._job.trained:
            self._runtime.add_state(self._slots)
            rate *= self._update.rule.rate_factor(self._iter, momentum)
            self._runtime.update(self._job, {SETTINGS: np.array([rate, momentum], np.float32)})
        self._iter += 1

    def solve(self, resume_file: PathLike | None = None) -> None:
        """Step on to max_iter, then save and test as `caffe train` does."""
        settings = self.param._message
        GLOG(f"Solving {self.net.name}", "solver.cpp")
        if resume_file:
            self.restore(resume_file)
        self.step(settings.max_iter - self._iter)
        if settings.snapshot_after_train and not due(self._iter, settings.snapshot):
            self.snapshot()
        if due(self._iter, settings.display):
            self._lines.last_loss(self._iter, self.net._forward(0, len(self.net.layers) - 1))
        if due(self._iter, settings.test_interval):
            self._test_all()
        GLOG("Optimization Done.", "solver.cpp")

    def _test_all(self) -> None:
        for number, (net, batches) in enumerate(zip(self.test_nets, self.param.test_iter, strict=True)):
            self._lines.testing(self._iter, number)
            means: dict[str, Any] = {}
            loss = 0.0
            for _ in range(batches):
                loss += net._forward(0, len(net.layers) - 1) / batches
                means = {name: means.get(name, 0) + net.blobs[name]._values() / batches for name in net.outputs}
            if self.param.test_compute_loss:
                GLOG(f"Test loss: {loss:g}", "solver.cpp")
            self._log_outputs("Test", net, means)

    def _log_outputs(self, title: str, net: Net, outputs: dict[str, Any]) -> None:
        self._lines.outputs(title, weighted_lines(outputs, net.blob_loss_weights.__getitem__))

    def snapshot(self) -> None:
        """Write PREFIX_iter_N.caffemodel and .solverstate."""
        settings = self.param._message
        weights, state = snapshot_files(settings, snapshot_prefix(settings, self._path), self._iter)
        self._lines.snapshot(weights, state)
        (self.net.save_hdf5 if settings.snapshot_format == "HDF5" else self.net.save)(weights)
        self._runtime.settle()
        self._runtime.add_state(self._slots)
        slots, holders = self._runtime.workspace.read(self._slots), self.net._builder.holders
        history = [
            slots.get(slot_name(name, slot.key), np.zeros(slot.shape, np.float32)).reshape(slot.shape)
            for name in self._update.rule.slots
            for slot in history_order(holders, holders)
        ]
        write_history(settings, self._iter, history, weights, state)

    def restore(self, state_file: PathLike) -> None:
        """Go on from a solver state and the weights that it names."""
        path, holders = existing(os.fsdecode(state_file)), self.net._builder.holders
        state = read_solver_state(path)
        slots = matched_history(state, history_order(holders, holders), self._stage(self._job.graph), path)
        self._runtime.settle()
        self.net.copy_from(state.weights)
        self._runtime.write(slots)
        self._iter = state.iteration


def _net(phase: Phase, setting: Setting) -> Net:
    net = Net.__new__(Net)
    net._build(phase, setting)
    return net


class SGDSolver(Solver):
    _type = "SGD"


class NesterovSolver(SGDSolver):
    _type = "Nesterov"


class AdaGradSolver(SGDSolver):
    _type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    _type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    _type = "AdaDelta"


class AdamSolver(SGDSolver):
    _type = "Adam"


def get_solver(solver_file: PathLike) -> Solver:
    """Return a solver of the type that the file states."""
    solver = Solver(solver_file)
    stated = solver.param._message
    name = (stated.type if "type" in stated else stated.solver_type).upper()
    classes: list[type[Solver]] = [SGDSolver, *SGDSolver.__subclasses__()]
    solver.__class__ = next(each for each in classes if str(each._type).upper() == name)
    return solver
