"""Where ranks run and how they meet, with the GPUs, NCCL and Windows stood in for."""

import sys
from unittest import mock

import pytest
import torch.distributed as dist

import rewarm
from rewarm.engines import choice
from rewarm.engines.device import Device
from rewarm.training.distributed import collectives
from rewarm.training.distributed.launcher import Launcher


def devices_of_ranks(monkeypatch, asked, ranks, kind="cuda", gpus=2):
    for engine, own in ((choice.TORCH, "cuda"), (choice.OPENCL, "opencl")):
        found = [Device(f"{kind}:{at}", "gpu", "a card", 2**33, (engine.name,)) for at in range(gpus * (own == kind))]
        monkeypatch.setattr(engine, "gpus", found.copy)
        monkeypatch.setattr(engine, "devices", found.copy)
        monkeypatch.setattr(engine, "problem", lambda *_, **__: "")
    names = []
    for rank in range(ranks):
        for name in ("TORCHELASTIC_RUN_ID", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK", "LOCAL_RANK"):
            monkeypatch.setenv(name, str(rank if "RANK" in name else ranks))
        launcher = Launcher(asked)
        assert launcher.size == ranks
        names += [each.placement.device for each in launcher.choices(None, choice.Preference(False))]
    return names


@pytest.mark.parametrize(
    ("asked", "kind", "expected"),
    [
        ("auto", "cuda", ["cuda:0", "cuda:1"]),
        ("cuda", "cuda", ["cuda:0", "cuda:1"]),
        ("cuda:1,cuda:0", "cuda", ["cuda:1", "cuda:0"]),
        ("auto", "opencl", ["opencl:0", "opencl:1"]),
        ("opencl", "opencl", ["opencl:0", "opencl:1"]),
        ("cpu", "cuda", ["cpu", "cpu"]),
        ("auto", "none", ["cpu", "cpu"]),
    ],
)
def test_each_rank_of_torchrun_takes_its_own_gpu(monkeypatch, asked, kind, expected):
    assert devices_of_ranks(monkeypatch, asked, 2, kind) == expected


@pytest.mark.parametrize(("asked", "ranks"), [("auto", 3), ("cuda:0", 2)])
def test_ranks_that_would_share_a_card_are_refused(monkeypatch, asked, ranks):
    with pytest.raises(rewarm.RewarmError, match="would share cuda:0"):
        devices_of_ranks(monkeypatch, asked, ranks)


@pytest.mark.parametrize(("platform", "libuv"), [("win32", False), ("linux", True)])
def test_windows_meets_without_libuv(monkeypatch, platform, libuv):
    for name, value in {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with mock.patch.object(collectives, "dist") as fake, mock.patch.object(sys, "platform", platform):
        collectives.Rendezvous.joined(collectives.Rendezvous.hosted_by_torchrun().address, 1)
    assert [call.kwargs["use_libuv"] for call in fake.TCPStore.call_args_list] == [libuv, libuv]


def test_cards_without_nccl_talk_through_gloo(monkeypatch):
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    with pytest.warns(rewarm.RewarmWarning, match="no NCCL"):
        group = collectives.TorchGroup(0, 1, 1, True, ("127.0.0.1",), "cuda:0", dist.HashStore())
    assert (group.nccl, group.agree(True)) == (None, (True,))
    group.close()
