import os
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
from helpers import cli, play, random_actions, slow

import jaxrl
from benchmarks.common import command, summary
from jaxrl.envs import doom, procgen
from jaxrl.envs.host import handles

SMALL = ["env.num_envs=2", "env.frame_size=16", "agent.rollout_length=16", "log_every=32"]


def test_basic_scores_100_for_the_kill_and_loses_1_a_frame_for_300_frames():
    env = jaxrl.make_env("Basic-v1", frame_size=16)
    state, steps = play(env, env.reset(jax.random.key(0))[0], random_actions(env, 700))
    env.close(state)
    ends = np.flatnonzero(steps.last)
    frames = 4 * (np.diff(ends, prepend=-2) - 1)
    scores = np.diff(steps.info["raw_reward"].cumsum()[ends], prepend=0)
    killed = steps.discount[ends, 0] == 0
    assert 0 < killed.sum() < len(ends)
    assert np.array_equal(scores, 100 * killed - frames)
    assert (frames[~killed] == 300).all()


@pytest.mark.slow
def test_a_battle_scores_kills_whatever_the_learner_is_paid():
    paid = {"kill_reward": 0, "shot_reward": -1, "actions": "ATTACK,TURN_LEFT", "frame_size": 16}
    env = jaxrl.make_env("D3Battle-v1", 2, **paid)
    state, steps = play(env, env.reset(jax.random.key(0))[0], random_actions(env, 400))
    env.close(state)
    fired = (np.diff(steps.obs["ammo"][..., 0], axis=0) < 0) & ~steps.first[1:]
    assert np.array_equal(steps.reward[1:], -1.0 * fired)
    assert steps.info["raw_reward"].sum() > 0


@pytest.mark.slow
@pytest.mark.optimized
def test_basic_is_learned():
    config = jaxrl.load_config("ppo/doom-basic", {"total_steps": 10_240, "env.frame_size": 24})
    _, metrics = jaxrl.make_train(config)(jax.random.key(0))
    assert metrics["episode_return"][-2:].mean() > 30  # Random play scores below -50.


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_to_the_terminals_group_leaves_nothing_behind(kind, tmp_path):
    here, temporary, out = tmp_path / "here", tmp_path / "temporary", tmp_path / "run"
    here.mkdir(), temporary.mkdir()
    arguments = command("train", "ppo/doom-basic", *SMALL, "--out", out)
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(arguments, cwd=here, env=environment, start_new_session=True) as run:
        log = out / "metrics.csv"
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 2)
        helpers = psutil.Process(run.pid).children(recursive=True)
        shared = {m.path for p in helpers for m in p.memory_maps() if m.path.startswith("/dev/shm")}
        os.killpg(run.pid, kind)
    assert len(helpers) >= 3
    wait_until(lambda: all(map(has_ended, helpers)))
    assert shared
    assert not [path for path in shared if Path(path).exists()]
    assert not [*here.iterdir(), *temporary.iterdir()]
    if kind == signal.SIGINT:
        assert run.returncode == 130
        assert jaxrl.load_policy(out).step == summary(out)["steps"] > 0


def test_a_missing_library_or_button_is_named(tmp_path):
    def train(preset, *words):
        status, _, err = cli("train", preset, *words, "--out", tmp_path)
        assert status == 2
        return err

    assert "did you mean 'ATTACK'" in train("ppo/doom-basic", "env.actions=MOVE_LEFT+ATACK")
    with mock.patch.object(procgen, "task_spec", side_effect=ImportError):
        assert "apt install libqt5gui5" in train("ppo/procgen")
    doom._check_engine.cache_clear()
    with mock.patch.object(doom.subprocess, "run") as ldd:
        ldd.return_value.stdout = "\tlibSDL2-2.0.so.0 => not found\n"
        assert "libSDL2-2.0.so.0" in train("ppo/doom-basic")


@pytest.mark.slow
@pytest.mark.parametrize(("id", "steps"), [("RocketBasic-v1", 600), ("HealthGathering-v1", 20)])
def test_a_scenario_pays_for_its_own_goal(id, steps):
    env = jaxrl.make_env(id, 2, frame_size=16)
    state, seen = play(env, env.reset(jax.random.key(0))[0], random_actions(env, steps))
    env.close(state)
    assert seen.reward.max() > 0
    assert seen.info["raw_reward"].max() == (96 if id == "RocketBasic-v1" else 4)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "has died"), slow(signal.SIGSTOP, "not answered")]
)
def test_an_engine_that_dies_or_hangs_is_an_error_and_leaves_nothing_behind(number, cause):
    before = {*psutil.Process().children(recursive=True)}
    env = jaxrl.make_env("Basic-v1", 2, frame_size=16)
    state, _ = env.reset(jax.random.key(0))
    helpers = {*psutil.Process().children(recursive=True)} - before
    shared = {m.path for p in helpers for m in p.memory_maps() if m.path.startswith("/dev/shm")}
    [pool] = handles.look_up(np.asarray(state.handle)).pools.values()
    pool._remote._patience = 3
    next(p for p in helpers if p.name() == "vizdoom").send_signal(number)
    with pytest.raises(RuntimeError, match=f"{cause}|process has died"):
        env.step(state, np.zeros(2, int))
    env.close(state)
    wait_until(lambda: all(map(has_ended, helpers)))
    assert len(shared) == 6
    assert not [path for path in shared if Path(path).exists()]
