"""The games written in JAX, beside envpool's and gymnax's own."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli, play, random_actions

import jaxrl
from jaxrl.envs.native.classic import GAMES

KEY = jax.random.key(0)


def position_of(id, obs):
    if id == "CartPole-v1":
        return obs
    joints = obs.shape[-1] // 3
    angles = np.arctan2(obs[..., 1 : 2 * joints : 2], obs[..., : 2 * joints : 2])
    return np.concatenate([angles, obs[..., 2 * joints :]], -1)


def lively_actions(id, obs, rng):
    """Half the environments play well enough to meet the task's other kind of ending."""
    if id == "Pendulum-v1":
        skilled, random = 2 * np.sign(obs[:, 2:]), rng.uniform(-2, 2, (8, 1))
    elif id == "CartPole-v1":
        skilled, random = obs @ [0.1, 0.3, 3, 1] > 0, rng.integers(2, size=8)
    else:
        skilled, random = 2 * (obs[:, 5] > 0), rng.integers(3, size=8)
    return np.concatenate([skilled[:4], random[4:]])


@pytest.mark.parametrize("id", GAMES)
def test_every_step_matches_envpools(id):
    theirs, ours = jaxrl.make_env(id, 8), jaxrl.make_env(id, 8, backend="jax")
    assert ours[:3] == theirs[:3]
    assert ours.shortest_episode == theirs.shortest_episode
    (their_state, expected), (state, _) = theirs.reset(KEY), ours.reset(KEY)
    step, rng, discounts = jax.jit(ours.step), np.random.default_rng(0), set()
    for _ in range(520):
        obs = np.asarray(expected.obs)
        actions = lively_actions(id, obs, rng)
        # From envpool's own position, since chaos would soon magnify any rounding.
        state, found = step(state._replace(position=position_of(id, obs)), actions)
        their_state, expected = theirs.step(their_state, actions)
        found, expected = jax.device_get((found, expected))
        moved = ~expected.first
        np.testing.assert_allclose(found.obs[moved], expected.obs[moved], atol=2e-4)
        np.testing.assert_allclose(found[1:5], expected[1:5], atol=1e-4)
        discounts |= set(expected.discount[expected.last].tolist())
    theirs.close(their_state)
    assert discounts == ({1} if id == "Pendulum-v1" else {0, 1})


@pytest.mark.parametrize("id", GAMES)
def test_starts_span_what_envpools_do(id):
    quartiles = []
    for backend in ("envpool", "jax"):
        env = jaxrl.make_env(id, 2000, backend=backend)
        state, first = env.reset(KEY)
        env.close(state)
        quartiles.append(np.quantile(position_of(id, np.asarray(first.obs)), [0, 0.25, 0.75, 1], 0))
    np.testing.assert_allclose(*quartiles, rtol=0.2)


@pytest.mark.parametrize("id", GAMES)
def test_a_screen_shows_the_position(id):
    env = jaxrl.make_env(id, 2, backend="jax")
    state = env.reset(KEY)[0]
    screens = env.render(state._replace(position=state.position.at[0].set(0).at[1].set(1)))
    assert (screens.shape, screens.dtype) == ((2, 200, 200, 3), np.uint8)
    assert (screens[0] != screens[1]).mean() > 0.005


@pytest.mark.slow
def test_training_in_a_jax_game_never_calls_the_host():
    config = jaxrl.load_config("ppo/cartpole", {"env.backend": "jax", "total_steps": "40k"})
    train = jax.jit(jaxrl.make_train(config)).trace(KEY)
    assert not train.jaxpr.effects
    assert jnp.nanmean(train.lower().compile()(KEY)[1]["episode_return"][-10:]) > 200


def test_gymnax_steps_are_its_own_with_a_reset_row_between_episodes():
    gymnax = pytest.importorskip("gymnax")
    env, (theirs, params) = jaxrl.make_env("gymnax:Pendulum-v1"), gymnax.make("Pendulum-v1")
    start, actions = env.reset(KEY)[0], random_actions(env, 202)
    _, steps = play(env, start, actions)
    assert (np.flatnonzero(steps.last), np.flatnonzero(steps.first)) == (199, 200)
    assert (steps.discount == 1).all()
    state = jax.tree.map(lambda x: x[0], start.position[1])
    for t in range(10):
        obs, state, reward, *_ = theirs.step(KEY, state, actions[t, 0], params)
        np.testing.assert_allclose([*steps.obs[t, 0], *steps.reward[t]], [*obs, reward], atol=1e-4)


@pytest.mark.slow
def test_a_gymnax_game_trains_resumes_and_evaluates(tmp_path):
    pytest.importorskip("gymnax")
    words = ["env.id=gymnax:Breakout-MinAtar", "network.torso=small", "total_steps=512"]
    assert cli("train", "ppo/cartpole", *words, "--out", tmp_path).status == 0
    assert cli("resume", tmp_path, "total_steps=1024").status == 0
    assert cli("eval", tmp_path).status == 0
    with pytest.raises(ValueError, match="did you mean 'gymnax:Breakout-MinAtar'"):
        jaxrl.make_env("gymnax:Breakout-MinAtari")


def test_without_gymnax_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(ValueError, match="gymnax extra"):
        jaxrl.make_env("gymnax:CartPole-v1")
