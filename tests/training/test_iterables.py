from pathlib import Path

import numpy as np
import pytest
import torch

import rewarm
from tests.darknet.nets import two_heads
from tests.darknet.test_training import one_batch
from tests.projects import NET, logged, samples, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}
IMAGES, LABELS = samples(20)
ARRAYS = {"data": IMAGES / np.float32(256), "label": LABELS}


def batches(*sizes):
    ends = np.cumsum(sizes)
    return [
        {name: each[end - size : end] for name, each in ARRAYS.items()} for size, end in zip(sizes, ends, strict=True)
    ]


def test_a_generator_that_refills_one_buffer_trains_as_arrays_do(tmp_path):
    def refilled(buffer):
        for batch in batches(8, 8) * 3:
            buffer[:] = batch["data"]
            yield buffer, batch["label"]

    solver, arrays = write_project(tmp_path, iter_size=2), batches(16)[0]
    expected = rewarm.train(solver, data=arrays, steps=3, out=tmp_path / "arrays", **TORCH).losses
    with pytest.warns(rewarm.RewarmWarning, match="run out after 6 batches. Training ends at step 3"):
        run = rewarm.train(solver, data=refilled(np.empty((8, 1, 8, 8), np.float32)), out=tmp_path / "run", **TORCH)
    assert (run.losses, rewarm.load(run.snapshot).describe().step) == (expected, 3)


def test_a_data_loader_repeats_and_its_short_batch_counts_as_it_is(solver):
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.tensor, ARRAYS.values())), 8)
    run = rewarm.train(solver, data=loader, steps=6, out="run", **TORCH)
    assert run.losses == rewarm.train(solver, data=batches(8, 8, 4) * 2, steps=6, out="list", **TORCH).losses
    assert logged(Path("run"), "steps")[-1]["samples"] == 40
    assert any("do not hold the place in data=" in each["text"] for each in logged(Path("run"), "note"))
    assert rewarm.evaluate(run.model, data=loader, **TORCH) == pytest.approx(
        rewarm.evaluate(solver, run.snapshot, data=ARRAYS, **TORCH)
    )
    first = rewarm.train(solver, data=loader, steps=3, out="parts", **TORCH)
    assert first.losses + rewarm.train(resume="parts", data=loader, steps=3, **TORCH).losses == run.losses


def test_images_of_any_size_train_as_in_plain_pytorch(tmp_path, place):
    pool = """layer { name: "pool" type: "Pooling" bottom: "conv" top: "conv"
        pooling_param { pool: AVE global_pooling: true } }"""
    net = NET.replace("dropout_ratio: 0.2", "dropout_ratio: 0")
    solver = write_project(tmp_path, net, pool, lr_policy="fixed", momentum=0, weight_decay=0, base_lr=0.5)
    random = torch.Generator().manual_seed(0)
    data = [(torch.rand(n, 1, h, 9, generator=random), torch.arange(n)) for n, h in ((2, 8), (3, 5), (2, 8))]
    with rewarm.Trainer(solver, data=data, out=tmp_path / "run", quiet=True, **place) as trainer:
        held = {key: torch.tensor(each, requires_grad=True) for key, each in trainer.model.weights.items()}
        optimizer = torch.optim.SGD(held.values(), 0.5)
        for x, label in data:
            hidden = torch.conv2d(x, held["conv/weights"], held["conv/bias"]).mean((2, 3)).relu()
            loss = torch.nn.functional.cross_entropy(hidden @ held["score/weights"].T + held["score/bias"], label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert trainer.step() == pytest.approx([loss.item()], rel=1e-4)


def test_a_darknet_net_takes_pairs(tmp_path):
    (tmp_path / "net.cfg").write_text(two_heads(batch=2))
    runs = [
        rewarm.train(tmp_path / "net.cfg", data=data, steps=2, seed=0, out=tmp_path / str(at), **TORCH)
        for at, data in enumerate([one_batch(2), [tuple(one_batch(2).values())]])
    ]
    assert runs[0].losses == runs[1].losses


def test_waifu2x_takes_patches_of_several_sizes(tmp_path):
    pairs = [(np.full((1, 3, n, n), 0.5), np.full((1, 3, n - 14, n - 14), 0.5)) for n in (16, 18)]
    run = rewarm.train("waifu2x:vgg_7", data=pairs, steps=2, out=tmp_path, **TORCH)
    assert len(run.losses) == 2 and rewarm.evaluate(tmp_path, data=pairs, **TORCH)["loss"] > 0


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"data": IMAGES[:2]}, "Batch 2 of data= lacks 'label'"),
        ((IMAGES[:2] * np.nan, LABELS[:2]), "Batch 2 of data=: 'data'"),
        ((IMAGES[:2, :, :5], LABELS[:2]), "does not fit the network"),
        ((IMAGES[:2], LABELS[:2] + 3), "has 3 classes"),
        ("cat.jpg", "Item 2 of data= is no batch for the inputs data, label"),
    ],
)
def test_a_bad_batch_is_named_and_the_trainer_goes_on(solver, wrong, words):
    good, other = batches(8, 8)
    with rewarm.Trainer(solver, data=iter([good, wrong, other]), out="run", **TORCH) as trainer:
        with pytest.raises(rewarm.RewarmError, match=words):
            trainer.step(2)
        trainer.step()
        with pytest.raises(rewarm.RewarmError, match="run out after 3"):
            trainer.step()
    assert rewarm.load("run").describe().step == 2


def test_workers_cannot_share_an_iterable(solver):
    with pytest.raises(rewarm.RewarmError, match="cannot share an iterable"):
        rewarm.train(solver, data=batches(8), device="cpu,cpu")
