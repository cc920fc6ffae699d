"""What jaxrl assumes of the machine around it."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from jaxrl.runs.process import command, gpus, hosts, limits


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/step/memory.max"),
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu:/\n4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_is_that_of_the_process_or_a_group_around_it(
    membership, file, tmp_path, monkeypatch
):
    for name, text in {"own": membership, "slurm/memory.max": "max", file: "1000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    assert limits.host_memory() == 1000


@pytest.mark.parametrize("given", [{}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}])
def test_only_one_of_the_two_memory_fractions_is_ever_set(given, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    command._take_gpu_memory_as_needed()
    fractions = {name: x for name, x in os.environ.items() if "FRACTION" in name}
    assert fractions == (given or {"XLA_CLIENT_MEM_FRACTION": "0.95"})


@pytest.fixture
def four_gpus(monkeypatch):
    """The options that JAX would be started with."""
    for module in (gpus, hosts):
        monkeypatch.setattr(module, "installed_gpus", lambda: [f"GPU-{x}" for x in "abcd"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hosts, "_initialize", (options := {}).update)
    return options


def test_processes_on_one_host_share_its_gpus_out(four_gpus):
    hosts.connect("localhost:1234", 2, 1, slurm=False)
    assert four_gpus["local_device_ids"] == [2, 3]


def test_the_coordinator_listens_where_it_was_told_and_a_shared_gpu_is_refused(
    four_gpus, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    device = SimpleNamespace(platform="gpu", local_hardware_id=0)
    monkeypatch.setattr(hosts.jax, "local_devices", lambda: [device])
    monkeypatch.setattr(hosts, "everyones", lambda own: [own, {"gpus": np.array(["GPU-d"])}])
    hosts.connect("first:1234", 2, 0, slurm=False)
    assert four_gpus["coordinator_bind_address"] == "first:1234"
    monkeypatch.setattr(hosts, "everyones", lambda own: [own, own])
    with pytest.raises(ValueError, match="2 processes would use the GPU GPU-c"):
        hosts.connect("first:1234", 2, 0, slurm=False)
