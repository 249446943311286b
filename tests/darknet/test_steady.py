"""Nothing grows on the device, however long a detector runs."""

import gc
from dataclasses import replace

import numpy as np
import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.engines.opencl.driver import TALLY
from rewarm.training.run import run_training
from tests.darknet.nets import cfg

NET = cfg(
    "convolutional filters=4 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky",
    "convolutional filters=7 activation=linear",
    "region classes=2 anchors=2,2 softmax=1",
    width=8,
    height=8,
    batch=2,
)
FRAME = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


@pytest.fixture
def definition(tmp_path):
    (tmp_path / "net.cfg").write_text(NET)
    return tmp_path / "net.cfg"


def test_a_thousand_warm_predictions_create_no_device_object(opencl, definition):
    with rewarm.load(definition, allow_missing=True).on(opencl) as net:
        first = net.detect(FRAME)
        created, launches = TALLY.created.copy(), TALLY.launches
        for _ in range(1000):
            last = net.detect(FRAME)
    assert TALLY.created == created and TALLY.launches >= launches + 1000
    assert first and last == first


def test_a_hundred_warm_steps_create_no_device_object(opencl, definition):
    truth = np.tile(np.float32([0.4, 0.6, 0.5, 0.5, 1]), (2, 1, 1))
    model, options = prepare_training(
        definition, data={"data": np.random.default_rng(0).random((2, 3, 8, 8)), "truth": truth}
    )
    created = {}

    def note(event):
        if event.kind == "steps":
            created[event["step"]] = TALLY.created.total()

    outcome = run_training(model, replace(options, device=opencl, steps=120, seed=0, folder=None, listeners=[note]))
    assert min(created) <= 20 and created[min(created)] == created[120] > 0
    assert outcome.losses[-1] < outcome.losses[0]


def test_two_hundred_loads_and_closes_leave_no_device_object(opencl, definition):
    def cycle():
        with rewarm.load(definition, allow_missing=True).on(opencl) as net:
            net.detect(FRAME)
            assert TALLY.live["buffer"]

    cycle()
    gc.collect()
    live, held = TALLY.live.copy(), TALLY.held_bytes
    for _ in range(200):
        cycle()
    assert (TALLY.live, TALLY.held_bytes) == (live, held)
