import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import cli, contents, signal_in_update

from benchmarks.common import rows, summary


def test_the_parts_of_a_suite_cover_it_once():
    words = ["suite", "ppo/pong", "dqn/atari", "--games=atari57", "--out=x", "--list", "--part"]
    folders = [x for part in range(4) for x in cli(*words, f"{part}/4").out.split()]
    assert len(folders) == len(set(folders)) == 2 * 57 * 3


@pytest.mark.slow
def test_a_stopped_suite_goes_on_and_can_be_reported(tmp_path):
    settings = "total_steps=1024 env.num_envs=2 env.frame_size=16 network.torso=mlp"
    words = [
        *f"suite ppo/pong {settings} --games breakout --seeds 0,1 --out".split(),
        str(tmp_path),
    ]
    with signal_in_update(6):
        assert cli(*words).status == 143
    first = contents(tmp_path / "ppo-pong/Breakout-v5/seed-0")
    assert cli(*words).status == 0
    assert contents(tmp_path / "ppo-pong/Breakout-v5/seed-0") == first
    assert cli("report", tmp_path, "--out", tmp_path / "report").status == 0
    assert [row["steps"] for row in rows(tmp_path / "report" / "scores.csv")] == ["1024"] * 2


def test_a_grid_takes_any_key_and_orders_its_runs_by_seed():
    sweeps = ["--sweep", "network.hidden_sizes=[8],[8,8]", "--sweep", "agent.name=ppo,pqn"]
    lines = cli("suite", "ppo/cartpole", *sweeps, "--seeds", "0,1", "--out", "x", "--list").out
    folders = lines.split()
    assert len(set(folders)) == 8
    assert folders[0] == "x/ppo-cartpole/network.hidden_sizes=-8-,agent.name=ppo/CartPole-v1/seed-0"
    assert [folder[-1] for folder in folders] == list("00001111")
    listed = cli("suite", "quick/atari100k", "--games", "atari100k", "--out", "x", "--list")
    assert len(listed.out.split()) == 26 * 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--sweep agent.gamma=0.5,.50", "would share"),
        ("--sweep agent.gamma=0.5,2", "agent.gamma"),
        ("agent.gamma=0.9 --sweep agent.gamma=0.5", "both set and swept"),
        ("env.id=Pong", "set by --games"),
        ("--games atari57 --seeds 0-999", "at most 10,000 runs"),
        ("--games pnog", "unknown env.id"),
        ("--jobs 9999", "needs a core for each"),
        ("--part 2/2", "should be i/n"),
    ],
)
def test_a_bad_suite_is_refused_before_any_run(words, cause, tmp_path):
    status, _, err = cli("suite", "ppo/cartpole", *words.split(), "--out", tmp_path / "out")
    assert status == 2
    assert cause in err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_jobs_take_plugins_and_their_own_cores_and_save_when_the_suite_is_stopped(tmp_path):
    words = "suite dqn/cartpole agent.name=munchausen --plugin examples/munchausen.py --jobs 2"
    words += f" total_steps=100M log_every=100 --out {tmp_path}"
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxrl", *words.split()], cwd=Path(__file__).parents[2]
    )
    folders = [tmp_path / f"dqn-cartpole/CartPole-v1/seed-{seed}" for seed in (0, 1)]
    try:
        while process.poll() is None and not all(
            (x / "metrics.csv").exists() and rows(x / "metrics.csv") for x in folders
        ):
            time.sleep(0.2)
        children = [
            x for x in psutil.Process(process.pid).children() if "spawn_main" in str(x.cmdline())
        ]
        first, second = (set(child.cpu_affinity()) for child in children)
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
    assert first.isdisjoint(second)
    for folder in folders:
        assert summary(folder)["steps"] > 0
        assert json.loads((folder / "run.json").read_text())["plugins"] == ["munchausen"]
    assert not (folders[0].parent / "seed-2").exists()
