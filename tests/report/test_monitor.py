import contextlib

import numpy as np
import pytest

from rewarm.errors import RewarmWarning
from rewarm.report.events import Event, Stream
from rewarm.report.log import read_events
from rewarm.report.monitor import Monitor, RunMonitor
from rewarm.report.trend import Trend
from rewarm.report.views import attach_views

MIB = 2**20
REPORTS = 4000  # of ten steps in about two seconds each: over two hours
AGE = np.arange(REPORTS) / REPORTS
STEADY = {"data": 0.002, "copy": 0.002, "compute": 0.2, "test": 0.0, "snapshot": 0.0}


def reports(memory=500 * MIB, **per_step):
    columns = {name: np.broadcast_to(each, REPORTS).tolist() for name, each in (STEADY | per_step).items()}
    for at, held in enumerate(np.broadcast_to(memory, REPORTS).tolist()):
        seconds = {name: 10 * each[at] for name, each in columns.items()}
        yield {"losses": [1.0] * 10, "seconds": seconds, "memory": held}


def warnings_of(**series):
    said = []
    monitor = RunMonitor(said.append)
    for fields in reports(**series):
        monitor(Event("steps", 0.0, fields))
    return said


def neighbours(seed):
    """A factor of 1 or more: jitter, spikes, and up to three other jobs that come and go."""
    random = np.random.default_rng(seed)
    jobs = sum(np.cumsum(random.random(REPORTS) < rate) % 2 for rate in (0.1, 0.01, 0.002))
    return (1 + 0.5 * jobs) * (1 + random.exponential(0.1, REPORTS)) * (1 + 5 * (random.random(REPORTS) < 0.02))


@pytest.mark.parametrize("seed", range(20))
def test_noisy_flat_runs_are_left_in_peace(seed):
    random = np.random.default_rng(seed)
    memory = (500 + 250 * np.minimum(AGE * 30, 1) + 100 * random.random(REPORTS) + 600 * (AGE > 0.3)) * MIB
    data = 0.002 + 1.0 * (np.arange(REPORTS) % 200 > 190)
    periodic = 30.0 * (np.arange(REPORTS) % 25 == 0) * (1 + AGE)
    assert warnings_of(compute=0.2 * neighbours(seed), data=data, memory=memory, test=periodic) == []


def test_neighbours_that_move_in_for_good_are_no_creep():
    assert warnings_of(compute=0.2 * (1 + np.floor(AGE * 5))) == []


@pytest.mark.parametrize("stage, words", [("compute", "computing"), ("copy", "copying"), ("data", "waiting for data")])
def test_a_creeping_stage_is_named_once(stage, words):
    jitter = 1 + np.random.default_rng(0).exponential(0.1, REPORTS)
    [text] = warnings_of(**{stage: (STEADY[stage] + 0.12 * AGE) * jitter})
    assert "keeps rising" in text and words in text


@pytest.mark.parametrize("seed", range(5))
def test_creep_shows_through_bursts_and_after_a_long_flat_start(seed):
    bursts = 1 + np.cumsum(np.random.default_rng(seed).random(REPORTS) < 0.2) % 2
    [text] = warnings_of(compute=(0.2 + np.maximum(AGE - 0.7, 0)) * bursts)
    assert "computing" in text


def test_a_slow_leak_in_lumps_shows_through_garbage():
    garbage = 80 * (np.arange(REPORTS) % 7) / 7
    [text] = warnings_of(memory=(500 + 8 * np.floor(AGE * 60) + garbage) * MIB)
    assert "memory keeps rising" in text


def test_a_starved_device_is_named_once():
    [text] = warnings_of(data=0.6)
    assert "75% of its time waiting for data" in text


@pytest.mark.parametrize("live, count", [(False, 1), (True, 0)])
def test_waiting_for_a_camera_is_no_fault(live, count):
    said = []
    monitor = Monitor(said.append, "frame", live=live)
    for _ in range(2000):
        monitor.add(1, {"data": 0.03, "compute": 0.01, "output": 0.001})
    assert len(said) == count


def test_stages_that_each_cost_more_are_no_creep():
    said = []
    monitor = RunMonitor(said.append)
    for at, fields in enumerate(reports(compute=0.2 * (1 + np.arange(REPORTS) // 64))):
        if at % 64 == 0:
            monitor(Event("stage", 0.0, {"name": "layer", "count": 63}))
        monitor(Event("steps", 0.0, fields))
    assert said == []


def test_a_trend_keeps_little_however_long_the_run():
    trend = Trend()
    for _ in range(2**14):
        trend.add(1.0, 1.0)
    assert sum(len(scale.points) for scale in trend.scales) < 200


def starve(events, folder):
    with contextlib.ExitStack() as stack:
        attach_views(events, folder, False, stack)
        for fields, _ in zip(reports(data=0.6), range(20), strict=False):
            events.emit("steps", **fields)


def test_a_warning_reaches_the_listeners_and_the_log(tmp_path):
    heard = []
    starve(Stream([heard.append]), tmp_path)
    for events in (heard, read_events(tmp_path / "events.jsonl")):
        assert sum(event.kind == "warning" for event in events) == 1


def test_a_quiet_run_gets_a_python_warning():
    with pytest.warns(RewarmWarning, match="waiting for data"):
        starve(Stream(), None)
