"""Small jobs, and their answers from PyTorch."""

import contextlib

from rewarm.engines.choice import Preference, choose
from rewarm.engines.torch.workspace import TorchWorkspace
from tests.compiler.nets import dense_net, gradients, predicting, residual_net, updating
from tests.compiler.rig import arrays_for, assert_agree

TRAINING = [gradients(residual_net()), updating(residual_net())]
PREDICTING = predicting(residual_net(statistics="stored"))
SMALL = predicting(dense_net())


def opened(engine):
    return contextlib.closing(choose("cpu", engine, Preference(False)).open())


def run(workspace, job, feed):
    program = workspace.prepare(job)
    workspace.run(program, feed)
    return workspace.fetch(program)


def results_of(workspace, jobs, state, feeds):
    workspace.write(state)
    outputs = [run(workspace, job, feed) for job, feed in zip(jobs, feeds, strict=True)]
    return {f"{at} {name}": each for at, found in enumerate(outputs) for name, each in found.items()} | workspace.read(
        state
    )


def assert_like_torch(workspace, jobs, state=None, feeds=None):
    state, feeds = (state, feeds) if state else arrays_for(*jobs)
    assert_agree(*(results_of(each, jobs, state, feeds) for each in (workspace, TorchWorkspace("cpu"))), tolerance=1e-4)
