import json
import os
import re
import signal
from pathlib import Path

import h5py
import pytest
from numpy.testing import assert_allclose

from rewarm.compat.caffe.log import SolverLog
from tests.caffe.nets import make_project

PREFIX = r"[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] "
NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def results(log):
    """Return the lines that parsers read, without their times."""
    lines = re.findall(f"(?m)^{PREFIX}(.*)$", log)
    wanted = (
        line for line in lines if re.match(r"Iteration \d|    T|Snapshotting|Solving|Batch|Loss|Optimization", line)
    )
    return [re.sub(r" \(\S+ iter/s.*?\)", "", line) for line in wanted]


@pytest.fixture
def caffe(cli):
    def invoke(arguments):
        status, _, log = cli("caffe", *arguments.split(), "-engine", "torch")
        assert status == 0, log
        return log

    return invoke


def test_train_resume_and_test_as_typed_for_caffe(caffe):
    make_project("solver_mode: CPU")
    first = results(caffe("train -solver solver.prototxt --log_dir=logs"))
    assert first[:2] == ["Solving Bands", "Iteration 0, Testing net (#0)"]
    assert "Iteration 4, lr = 0.01" in first
    assert results(Path("logs/caffe.INFO").read_text()) == first
    before = Path("snapshots/bands_iter_8.caffemodel").read_bytes()

    again = results(caffe("train --solver=solver.prototxt --snapshot snapshots/bands_iter_4.solverstate"))
    assert again[1:] == [line for line in first[first.index("Iteration 4, Testing net (#0)") :] if "iter_4" not in line]
    assert Path("snapshots/bands_iter_8.caffemodel.~1~").read_bytes() == before

    tested = caffe("test -model train_val.prototxt -weights snapshots/bands_iter_8.caffemodel -iterations=2")
    assert "] Batch 1, accuracy = " in tested
    for line in first[-4:-2]:
        assert f"] {line.partition(': ')[2]}\n" in tested


def test_average_loss_hdf5_and_no_final_snapshot(caffe):
    solver = make_project()
    solver.write_text(solver.read_text().replace("display: 2", "display: 1").replace("max_iter: 8", "max_iter: 5"))
    plain = re.findall(r"iters\), loss = (\S+)", caffe("train -solver solver.prototxt"))
    solver.write_text(solver.read_text() + "average_loss: 2 snapshot_format: HDF5 snapshot_after_train: false")
    smooth = re.findall(r"iters\), loss = (\S+)", caffe("train -solver solver.prototxt -out other"))
    assert float(smooth[3]) == pytest.approx((float(plain[2]) + float(plain[3])) / 2, rel=1e-4)
    assert sorted(path.name for path in Path("other").glob("*_iter_*")) == [
        "bands_iter_4.caffemodel.h5",
        "bands_iter_4.solverstate.h5",
    ]


def test_a_hangup_takes_a_snapshot_and_the_run_goes_on(caffe, monkeypatch, hangups):
    make_project()
    unbroken, steps = results(caffe("train -solver solver.prototxt -out unbroken")), SolverLog.steps

    def hanging_up(self, event):
        steps(self, event)
        if event["step"] == 1:
            os.kill(os.getpid(), signal.SIGHUP)

    monkeypatch.setattr(SolverLog, "steps", hanging_up)
    assert results(caffe("train -solver solver.prototxt"))[-6:] == unbroken[-6:]
    assert Path("snapshots/bands_iter_2.solverstate").exists()


def test_time_gives_every_layer_both_passes(caffe):
    make_project()
    log = caffe("time -model train_val.prototxt -iterations 2")
    assert re.findall(r" +(\w+)\tbackward: \S+ ms\.", log) == ["conv", "norm", "relu", "fc", "loss"]
    assert float(re.search(r"Average Forward-Backward: (\S+) ms", log)[1]) > 0


def test_device_query_and_refusals(cli):
    assert re.search(r"Device id: +cpu", cli("caffe", "device_query")[2])
    for arguments, message in [("train", "needs -solver"), ("time -model a -gpu 99", "-gpu 99: this machine has")]:
        status, _, log = cli("caffe", *arguments.split())
        assert status == 1
        assert message in log


def test_the_log_matches_a_recorded_one(caffe, corpus, corpus_copy):
    corpus_copy("caffe/train/two_losses")
    found = results(caffe("train -solver solver.prototxt -weights init.caffemodel"))
    recorded = results((corpus / "caffe/logs/two_losses_train.log").read_text())
    # Caffe saves before it tests, and we after.
    found, recorded = (sorted(lines, key=lambda line: line.startswith("Snap")) for lines in (found, recorded))
    assert [re.sub(NUMBER, "#", line) for line in found] == [re.sub(NUMBER, "#", line) for line in recorded]
    assert_allclose(
        *([float(each) for each in re.findall(NUMBER, " ".join(lines))] for lines in (found, recorded)), rtol=1e-4
    )

    resumed = caffe("train -solver solver.prototxt -snapshot snap_iter_6.solverstate.~1~")
    losses = [float(each) for each in re.findall(r"iters\), loss = (\S+)", resumed)]
    assert_allclose(losses, json.loads(Path("case.json").read_text())["losses"][6:], rtol=1e-4)


def test_hdf5_output_is_written_for_every_batch_and_overwrites_nothing(caffe, cli):
    make_project()
    caffe("train -solver solver.prototxt")
    net = Path("train_val.prototxt")
    scores = re.search(r'"Accuracy"\s+bottom: "(\w+)"', net.read_text())[1]
    net.write_text(
        f'''{net.read_text()} layer {{ name: "keep" type: "HDF5Output" bottom: "{scores}" bottom: "label"
        hdf5_output_param {{ file_name: "features/out.h5" }} include {{ phase: TEST }} }}'''
    )
    command = "test -model train_val.prototxt -weights snapshots/bands_iter_8.caffemodel -iterations 3"
    log = caffe(command)
    with h5py.File("features/out.h5") as file:
        right = (file["data"][()].argmax(1) == file["label"][()]).reshape(3, -1)
    assert_allclose(right.mean(1), [float(each) for each in re.findall(r"Batch \d, accuracy = (\S+)", log)], atol=1e-5)
    assert f"{scores} =" not in log
    status, _, refusal = cli("caffe", *command.split())
    assert status and "would overwrite features/out.h5" in refusal
