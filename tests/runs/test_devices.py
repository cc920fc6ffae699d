"""One process with four virtual CPU devices."""

import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest
from helpers import BREAKOUT, SMALL, cli, fingerprints, outcome, reusing_replicas, signal_in_update
from jax.flatten_util import ravel_pytree

import jaxrl
from benchmarks.common import rows, summary, words
from jaxrl.runs import launch
from jaxrl.runs.devices.replicas import Replicas

REPLAY = {
    "total_steps": 512,
    "checkpoint_every": 128,
    "env.num_envs": 4,
    "agent.rollout_length": 8,
    "agent.gradient_steps": 2,
    "agent.buffer_size": 200,
    "agent.learning_starts": 64,
    "agent.batch_size": 16,
    "agent.prioritized": True,
    "network.hidden_sizes": 8,
}


def _set_up():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    launch.Replicas = reusing_replicas()
    import short_generations  # noqa: F401


@pytest.fixture(scope="module")
def there():
    """Calls a function in that process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up) as process:
        yield lambda *call: process.submit(*call).result()


def stopped_in_update(number, *arguments):
    with signal_in_update(number):
        return cli(*arguments)


def weights(folder, seed=0):
    return ravel_pytree(jaxrl.load_policy(folder, seed).params)[0]


def devices_used(folder):
    return [start["devices"] for start in json.loads((folder / "run.json").read_text())["starts"]]


@pytest.mark.slow
def test_a_seed_on_a_device_of_its_own_is_the_run_that_it_is_alone(there, tmp_path):
    train = ["train", "ppo/cartpole", *words(SMALL), "--out"]
    assert there(cli, *train, tmp_path / "both", "--seeds", "0,1", "--devices", 2).status == 0
    assert there(cli, *train, tmp_path / "alone", "--seeds", "1").status == 0
    assert (devices_used(tmp_path / "both"), devices_used(tmp_path / "alone")) == ([2], [1])
    assert fingerprints(tmp_path / "both")["1"] == fingerprints(tmp_path / "alone")["1"]


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("ppo/cartpole", SMALL | {"total_steps": 512}),
        ("a2c/cartpole", {"total_steps": 512, "network.memory": "lstm", "env.backend": "jax"}),
        ("dqn/cartpole", REPLAY),
    ],
)
@pytest.mark.slow
def test_a_split_agent_learns_what_it_learns_on_one_device(preset, settings, there, tmp_path):
    train = ["train", preset, *words(settings), "shards=4", "--out"]
    for count in (1, 4):
        assert there(cli, *train, tmp_path / str(count), "--devices", count).status == 0
    np.testing.assert_allclose(weights(tmp_path / "4"), weights(tmp_path / "1"), atol=2e-5)
    assert rows(tmp_path / "4/episodes.csv") == rows(tmp_path / "1/episodes.csv") != []
    split, whole = (rows(tmp_path / name / "metrics.csv")[-1] for name in "41")
    assert float(split["loss"]) == pytest.approx(float(whole["loss"]), rel=1e-3)


def arithmetic_and_agreement(preset, settings, devices):
    replicas = Replicas(jaxrl.load_config(preset, settings | {"shards": 4}), [], devices)
    replicas.compile()
    state = replicas.init()
    for done in range(5):
        state, _ = replicas.advance(state, done, 1)
    copies = [
        ravel_pytree(jax.device_get(part))[0] for part in replicas.placement.parts(state.agent)
    ]
    replicas.close(state)
    [program] = replicas.compiled.values()
    return program.as_text(), all(np.array_equal(copy, copies[0]) for copy in copies)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("sac/pendulum", REPLAY | {"agent.batch_size": 44}),
        ("pqn/cartpole", SMALL | {"agent.rollout_length": 11, "agent.num_minibatches": 1}),
    ],
)
@pytest.mark.slow
def test_each_device_takes_a_share_of_the_batch_and_all_stay_alike(preset, settings, there):
    program, alike = there(arithmetic_and_agreement, preset, settings, 4)
    assert alike
    assert "f32[11,8]" in program
    assert "f32[44,8]" not in program


def batch_that_a_loss_sees(preset, settings):
    def loss(learner, batch):
        sizes.add(batch.reward.size)
        return {"loss": batch.reward}

    config, sizes = jaxrl.load_config(preset, settings | {"shards": 4}), set()
    Replicas(config.with_factories(agent=partial(jaxrl.make_agent, loss=loss)), [], 4)
    return sizes


@pytest.mark.slow
def test_a_users_loss_sees_its_whole_minibatch_on_every_device(there):
    assert there(batch_that_a_loss_sees, "dqn/cartpole", REPLAY) == {16}
    assert there(batch_that_a_loss_sees, "ppo/cartpole", SMALL) == {32}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("ppo/pong", BREAKOUT | {"env.num_envs": 4, "lag": 1, "half_batches": True}),
        ("dqn/cartpole", REPLAY | {"eval_every": 256, "eval_episodes": 1}),
    ],
)
@pytest.mark.slow
def test_a_spread_run_resumes_exactly_and_goes_on_on_one_device(preset, settings, there, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train = ["train", preset, *words(settings), "shards=2", "--seeds", "0,1", "--out"]
    assert there(cli, *train, whole).status == 0
    assert there(stopped_in_update, 7, *train, broken).status == 143
    moved = shutil.copytree(broken, tmp_path / "moved")
    status, _, err = there(cli, "resume", broken)
    assert (status, "warning" in err) == (0, False)
    assert outcome(broken) == outcome(whole)

    status, _, err = there(cli, "resume", moved, "--devices", 1)
    assert (status, devices_used(moved)) == (0, [4, 1])
    assert "had 4 devices and now has 1" in err
    assert "did not replay" not in err
    assert summary(moved)["status"] == "finished"


@pytest.mark.slow
def test_a_sweep_is_spread_and_verified(there, tmp_path):
    train = ["train", "dqn/cartpole", *words(REPLAY), "--sweep", "agent.gamma=0.5,0.9"]
    assert there(stopped_in_update, 7, *train, "--devices", 2, "--out", tmp_path).status == 143
    assert there(cli, "resume", tmp_path).status == 0
    assert devices_used(tmp_path / "agent.gamma=0.9") == [2, 2]
    assert there(cli, "verify", tmp_path / "agent.gamma=0.9").status == 0


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--devices", 8], "JAX has 4 here"),
        (["--devices", 0], "JAX has 4 here"),
        (["--devices", 4, "--seeds", "0,1"], "shards=2"),
        (["shards=4", "agent.batch_size=18"], "a batch of 18 cannot be split over 4 devices"),
    ],
)
@pytest.mark.slow
def test_devices_that_do_not_fit_are_refused(more, cause, there, tmp_path):
    status, _, err = there(cli, "train", "dqn/cartpole", *more, "--out", tmp_path / "run")
    assert (status, cause in err) == (2, True)
    assert not (tmp_path / "run").exists()
