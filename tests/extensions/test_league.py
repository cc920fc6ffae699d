import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli, fingerprints, outcome, play, scalars, signal_in_update, small_config

import jaxrl
from benchmarks.common import rows
from jaxrl.core.errors import InputError
from jaxrl.extensions.selfplay.league import League
from jaxrl.extensions.selfplay.matches import built_in_player

KEY = jax.random.key(0)
STAY, UP, DOWN = range(3)
# Its weights are the one action that it takes.
STUBBORN = jaxrl.Agent(
    init=lambda key: jnp.int32(STAY),
    policy=lambda action: action,
    init_memory=lambda count: (),
    act=lambda action, memory, timestep, *_: (jnp.full(len(timestep.first), action), memory, ()),
    update=None,
)


def league(num_envs, **settings):
    config = jaxrl.load_config("ppo/duel", {"env": {"num_envs": num_envs, **settings}})
    players = {name: built_in_player(name) for name in config.env.fixed_opponents}
    return League(config, STUBBORN, num_envs, players).replace(jaxrl.make_env("DuelPong", num_envs))


def test_each_court_is_played_by_the_snapshot_that_it_names():
    env = league(64, pool="self", snapshots=2, snapshot_every=1)
    assert env.opponents == ("snapshot_1", "snapshot_2")
    state, _ = env.reset(KEY)
    for action in (STAY, DOWN, UP):
        state = env.sync(state, jnp.int32(action))
    _, steps = play(env, state, np.zeros((300, 64), int))
    moved = steps.obs[1:, :, 1][steps.first[:-1]]
    opponent = steps.info["opponent"][1:][steps.first[:-1]]
    assert 0.3 < opponent.mean() < 0.7
    assert np.array_equal(np.sign(moved), np.where(opponent == 0, -1, 1))


def test_snapshots_are_taken_on_time_and_drawn_only_once_they_exist():
    env = league(64, snapshots=3, snapshot_every=2 * 64 * 64, prioritized=False)
    state, _ = env.reset(KEY)
    for action in (UP, STAY, DOWN, STAY):
        state = env.sync(state, jnp.int32(action))
    assert state.past.weights[0][:2].tolist() == [DOWN, UP]
    _, steps = play(env, state, np.zeros((600, 64), int))
    opponent = np.asarray(steps.info["opponent"])
    assert (opponent[1:] == opponent[:-1])[~steps.first[1:]].all()
    drawn = opponent[steps.first]
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [1 / 3] * 3, atol=0.06)


def test_priority_goes_to_the_opponent_that_wins():
    env = league(64, pool="random,scripted")
    state, steps = play(env, env.reset(KEY)[0], np.zeros((1500, 64), int))
    assert state.win_rates[1] < 0.15 < 0.35 < state.win_rates[0]
    assert steps.info["opponent"][700:][steps.first[700:]].mean() > 0.57


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """Another agent, network and view than the learner's."""
    folder = tmp_path_factory.mktemp("guest") / "run"
    view = {"id": "DuelPong", "observation": "pixels", "frame_size": 8, "can_stay": False}
    short = {"total_steps": 256, "agent.learning_starts": 128, "agent.buffer_size": 512}
    jaxrl.run(jaxrl.load_config("dqn/cartpole", {"env": view} | short), out=folder)
    return folder


@pytest.mark.slow
def test_a_stopped_run_resumes_with_its_pool_and_logs_its_wins(guest, tmp_path):
    rival, whole, broken = (tmp_path / name for name in ("rival", "whole", "broken"))
    shutil.copytree(guest, rival)
    config = small_config(
        env={"id": "DuelPong", "pool": ["scripted", str(rival), "self"], "prioritized": True},
        env__snapshots=2,
        env__snapshot_every=512,
        network__memory="lstm",
        eval_every=2048,
        eval_episodes=3,
    )
    jaxrl.run(config, out=whole)
    with signal_in_update(7):
        assert cli("train", whole / "config.toml", "--out", broken).status == 143
    assert cli("resume", broken).status == 0
    assert outcome(broken) == outcome(whole)

    names = ["scripted", str(rival), "snapshot_1", "snapshot_2"]
    rates = [row[f"win_rate/{name}"] for row in rows(whole / "metrics.csv") for name in names]
    assert "" in rates
    assert all(0 <= float(rate) <= 1 for rate in rates if rate)
    validation = rows(whole / "validation.csv")
    assert [(row["opponent"], row["side"]) for row in validation] == [
        (name, side) for name in ("scripted", "random", str(rival)) for side in ("left", "right")
    ]
    assert [sum(int(row[x]) for x in ("wins", "losses", "draws")) for row in validation[:2]] == [
        2,
        1,
    ]
    assert {"win_rate/scripted", "validation/random"} <= scalars(whole, 0).keys()
    assert (whole / "win_rates.png").read_bytes().startswith(b"\x89PNG")

    shutil.rmtree(rival)
    assert cli("match", whole, f"{whole}@512", "--episodes", 1).status == 0
    before = fingerprints(broken)
    result = cli("resume", broken, "total_steps=4096")
    assert (result.status, fingerprints(broken)) == (2, before)
    assert f"{rival} is not a run's folder" in result.err

    jaxrl.run(small_config(env__id="DuelPong", total_steps=128), out=rival)
    result = cli("resume", broken, "total_steps=4096")
    assert result.status == 2
    assert f"does not fit env.pool: has scripted, {rival} changed" in result.err


def test_a_pool_that_cannot_play_is_refused_before_anything_is_written(
    guest, finished_run, tmp_path
):
    for words, cause in [
        ([f"env.pool=self,{tmp_path}/gone"], "gone is not a run's folder"),
        ([f"env.pool={finished_run}"], "was trained on CartPole-v1"),
        ([f"env.pool={guest}@7"], "there is no checkpoint '7'"),
        (["env.pool=self,self"], "self is repeated"),
        (["env.pool=scripted", "env.snapshots=3"], "env.snapshots does nothing with env.pool"),
    ]:
        result = cli("train", "ppo/duel", *words, "--out", tmp_path / "run")
        assert result.status == 2
        assert cause in result.err
        assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="is for training"):
        jaxrl.make_env("DuelPong", pool="self")


@pytest.mark.slow
def test_self_play_maps_over_seeds_shards_and_halves():
    overrides = {"total_steps": 2048, "env.num_envs": 8, "env.snapshot_every": 512}
    config = jaxrl.load_config("ppo/duel", overrides | {"shards": 2, "half_batches": True})
    states, metrics = jax.jit(jax.vmap(jaxrl.make_train(config)))(jax.random.split(KEY))
    assert metrics["win_rate/snapshot_1"].shape == (2, 4)
    for half in states.env:
        assert (half.past.weights[1] == np.array([1536, 1024])).all()
