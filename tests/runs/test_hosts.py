"""Two real processes on loopback."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
from helpers import SMALL, cli, outcome

from benchmarks.common import command, summary, words
from jaxrl.runs.process import hosts

DQN = {
    "shards": 2,
    "total_steps": 4_800,
    "checkpoint_every": 800,
    "log_every": 1_000,
    "env.num_envs": 4,
    "agent.rollout_length": 8,
    "agent.gradient_steps": 1,
    "agent.buffer_size": 500,
    "agent.learning_starts": 64,
    "network.hidden_sizes": 8,
}
TRAIN = ("train", "dqn/cartpole", *words(DQN), "--out")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def two_processes(*arguments, only_second=(), slurm=False):
    port, processes = free_port(), []
    with ExitStack() as stack:
        for index in range(2):
            flags = [
                "--coordinator",
                f"127.0.0.1:{port}",
                "--num-processes",
                2,
                "--process-id",
                index,
            ]
            variables = {"JAX_PLATFORMS": "cpu"}
            if slurm:
                flags = ["--slurm"]
                values = [1, "127.0.0.1", 2, index, index]
                variables |= dict(zip(hosts.SLURM_VARIABLES, map(str, values), strict=True))
                variables["JAX_COORDINATOR_PORT"] = str(port)
                variables["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
            line = command(*arguments, *(only_second if index else ()), *flags)
            process = subprocess.Popen(
                line, env=os.environ | variables, stderr=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def ends(processes):
    errors = [process.communicate(timeout=300)[1] for process in processes]
    return [process.returncode for process in processes], errors


def wait_for_step(step, folder, processes):
    while not ((folder / "summary.json").exists() and summary(folder)["steps"] >= step):
        assert all(process.poll() is None for process in processes), ends(processes)
        time.sleep(0.01)


@pytest.mark.slow
def test_a_run_that_loses_a_process_resumes_as_an_unbroken_one(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(command(*TRAIN, whole), env=variables, check=True)

    with two_processes(*TRAIN, broken) as processes:
        wait_for_step(800, broken, processes)
        processes[1].kill()
        statuses, errors = ends(processes)
    assert statuses == [1, -signal.SIGKILL], errors
    assert "another of the run's processes has gone" in errors[0]

    with two_processes("resume", broken) as processes:
        wait_for_step(2_400, broken, processes)
        processes[1].terminate()
        statuses, errors = ends(processes)
    assert statuses == [143, 143], errors
    assert 2_400 <= summary(broken)["steps"] < 4_800

    with two_processes(*TRAIN, broken, slurm=True) as processes:
        statuses, errors = ends(processes)
    assert statuses == [0, 0], errors
    assert outcome(broken) == outcome(whole)


@pytest.mark.slow
def test_processes_with_different_settings_are_refused(tmp_path):
    with two_processes(*TRAIN, tmp_path / "run", only_second=["agent.gamma=0.5"]) as processes:
        statuses, errors = ends(processes)
    assert 2 in statuses and 0 not in statuses
    assert "and 0.5 for process 1" in errors[statuses.index(2)]
    assert not (tmp_path / "run").exists()


def test_slurms_variables_are_ignored_unless_asked_for(tmp_path, monkeypatch):
    for name in (*hosts.SLURM_VARIABLES, "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "2")
    with mock.patch("jax.distributed.initialize") as initialize:
        assert cli("train", "ppo/cartpole", *words(SMALL), "--out", tmp_path).status == 0
    assert not initialize.called


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num-processes 2", "needs all of --coordinator"),
        ("--coordinator localhost --num-processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator localhost:1 --num-processes 2 --process-id 2", "from 0 to 1"),
        ("--slurm --process-id 0", "one or the other"),
        ("--slurm", "needs SLURM_JOB_ID"),
    ],
)
def test_wrong_flags_are_refused_before_any_connection(flags, cause, tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with mock.patch("jax.distributed.initialize") as initialize:
        status, _, err = cli("train", "ppo/cartpole", *flags.split(), "--out", tmp_path)
    assert (status, cause in err, initialize.called) == (2, True, False)
