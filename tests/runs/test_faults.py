import contextlib
import errno
import shutil
from unittest import mock

import jax.numpy as jnp
import probes
import pytest
from helpers import SMALL, before_update, cli, contents, outcome, small_config

import jaxrl
from benchmarks.common import summary, words
from jaxrl.core.errors import RunError
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs import tables
from jaxrl.runs.storage import checkpoints
from jaxrl.runs.storage.locks import locked

TRAIN = ["train", "ppo/cartpole", *words(SMALL), "eval_every=1000", "eval_episodes=3", "seeds=3,5"]
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def unfinished(finished_run, tmp_path):
    """As if killed just after its last checkpoint."""
    folder = shutil.copytree(finished_run, tmp_path / "run")
    (folder / "summary.json").unlink()
    return folder


def flip_bits(checkpoint):
    for path in (checkpoint / "learner").rglob("d/*"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)


DAMAGE = {
    "bit": flip_bits,
    "item": lambda checkpoint: shutil.rmtree(checkpoint / "environments"),
    "manifest": lambda checkpoint: (checkpoint / "checkpoint.json").write_text('{"form'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, unfinished, finished_run):
    DAMAGE[damage](unfinished / "checkpoints" / "2048")
    status, _, err = cli("resume", unfinished)
    assert status == 0
    assert "warning:" in err
    assert "resuming from step 1,536" in err
    assert outcome(unfinished) == outcome(finished_run)


@pytest.mark.parametrize(("damage", "which"), [("policy", "latest"), ("checkpoint.json", "best")])
def test_no_other_policy_stands_in_for_a_damaged_one(damage, which, unfinished):
    (unfinished / "checkpoints" / "2048" / damage).rename(unfinished / "elsewhere")
    with pytest.raises(ValueError, match="2048 is damaged"):
        jaxrl.load_policy(unfinished, checkpoint=which)
    assert jaxrl.load_policy(unfinished, checkpoint=1536).step == 1536


@pytest.mark.parametrize(
    ("lose", "cause"),
    [
        (lambda folder: shutil.rmtree(folder / "checkpoints"), "no whole checkpoint"),
        (lambda folder: (folder / "episodes.csv").write_text(""), "has lost rows"),
        (lambda folder: (folder / "run.json").write_text("{"), "damaged"),
    ],
)
def test_a_run_that_cannot_go_on_is_not_begun_again(lose, cause, unfinished):
    lose(unfinished)
    before = contents(unfinished)
    status, _, err = cli(*TRAIN, "--out", unfinished)
    assert status == 2
    assert cause in err
    assert contents(unfinished) == before


@pytest.mark.parametrize(
    ("owner", "name"), [(checkpoints, "write_json"), (tables.Tables, "add_rows")]
)
def test_a_full_disk_stops_the_run_and_keeps_what_was_saved(owner, name, finished_run, tmp_path):
    fill = mock.patch.object(owner, name, side_effect=DISK_FULL)
    with before_update(10, fill.start):
        status, _, err = cli(*TRAIN, "--out", tmp_path)
    fill.stop()
    assert status == 1
    assert "No space left on device" in err
    assert summary(tmp_path)["status"] == "failed"
    assert {entry.name for entry in (tmp_path / "checkpoints").iterdir()} == {"512", "1024"}
    assert cli("resume", tmp_path).status == 0
    assert outcome(tmp_path) == outcome(finished_run)


def test_a_loss_that_is_not_finite_is_named_and_never_saved(tmp_path):
    def poisoned(config, env):
        agent = jaxrl.make_agent(config, env)

        def update(state, rollout, key, step):
            reward = rollout.timesteps.reward * jnp.where(step < 896, 1, jnp.nan)
            rollout = rollout._replace(timesteps=rollout.timesteps._replace(reward=reward))
            return agent.update(state, rollout, key, step)

        return agent._replace(update=update)

    with pytest.raises(RunError, match="not finite for seed 4 at step 1024"):
        jaxrl.run(small_config(), [4], tmp_path, agent=poisoned, env=probes.late_reward)
    assert summary(tmp_path)["status"] == "failed"
    assert RunFolder(tmp_path).checkpoints.steps() == [512]


def test_a_folder_in_use_is_refused(unfinished):
    before = contents(unfinished)
    with locked(unfinished):
        status, _, err = cli("resume", unfinished)
    assert status == 2
    assert "in use" in err
    assert contents(unfinished) == before


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    for out in (tmp_path, tmp_path / "config.toml"):
        status, _, err = cli(*TRAIN, "--out", out)
        assert status == 2
        assert "config.toml" in err
    assert list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize("changes", ["agent.gamma=0.5 env.num_envs=8", "total_steps=9", "seeds=3"])
def test_other_settings_are_refused_by_name(changes, finished_run):
    before = contents(finished_run)
    for command in ([*TRAIN, "--out", finished_run], ["resume", finished_run]):
        status, _, err = cli(*command, *changes.split())
        assert status == 2
        assert all(change.partition("=")[0] in err for change in changes.split())
    assert contents(finished_run) == before


@pytest.mark.parametrize("value", [jnp.inf, jnp.nan, 3e38])
def test_one_weight_that_is_not_finite_is_noticed_and_a_large_one_is_not(value, tmp_path):
    def agent(config, env):
        def update(state, rollout, key, step):
            return state.at[5:7].set(value), {}

        def act(policy, memory, *_):
            return jnp.zeros(env.num_envs, int), memory, ()

        return jaxrl.Agent(
            lambda key: jnp.ones(1000), lambda state: 2 * state, lambda n: (), act, update
        )

    refused = pytest.raises(RunError, match="a weight is not finite")
    with contextlib.nullcontext() if jnp.isfinite(value) else refused:
        assert jaxrl.run(small_config(), out=tmp_path, agent=agent)["status"] == "finished"
