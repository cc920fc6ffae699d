"""The replay buffer against a plain NumPy model, which keeps every step whole."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import play, random_actions, timesteps
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl.replay import sum_tree
from jaxrl.replay.buffer import Buffer, Kept, importance_weights, reprioritize

KEY = jax.random.key(0)
ACTION = jaxrl.ArraySpec((), np.int32)
SPEC = {"screen": jaxrl.ArraySpec((2, 4), np.uint8, stacked=True), "speed": jaxrl.ArraySpec(())}
ENVS, GAMMA = 3, 0.9


def random_game(rng, steps):
    """One environment's timesteps. A lost life keeps the stack, and other endings refill it."""
    rows, ending, stack = [], "game over", None
    for _ in range(steps):
        # Few colours, so that a frame often equals the one before.
        frame = rng.integers(2, size=(2, 1), dtype=np.uint8)
        refill = ending in ("game over", "time limit")
        stack = np.repeat(frame, 4, 1) if refill else np.concatenate([stack[:, 1:], frame], 1)
        first = ending is not None
        endings = [None, "lost life", "game over", "time limit"]
        ending = None if first else rng.choice(endings, p=[0.7, 0.1, 0.1, 0.1])
        obs = {"screen": stack, "speed": np.float32(rng.normal())}
        discount = np.float32(ending in (None, "time limit"))
        reward = np.float32(rng.normal())
        rows.append(jaxrl.TimeStep(obs, reward, discount, first, ending is not None, {}))
    return jax.tree.map(lambda *x: np.stack(x), *rows)


def model_transition(steps, actions, t, env, n_step):
    total, discount, end = 0.0, 1.0, t
    while end < t + n_step and not steps.last[end, env]:
        end += 1
        total += discount * steps.reward[end, env]
        discount *= GAMMA * steps.discount[end, env]
    obs, next_obs = (jax.tree.map(lambda x, row=row: x[row, env], steps.obs) for row in (t, end))
    return obs, actions[t, env], total, discount, next_obs


@functools.cache
def compiled(length, capacity, n_step):
    buffer = Buffer(SPEC, ACTION, ENVS, capacity, n_step)
    every_place = np.arange(buffer.size)
    read_all = jax.jit(lambda replay: buffer.read(replay, every_place, GAMMA))
    sample = jax.jit(lambda replay, key: buffer.sample(replay, key, 8, GAMMA))
    return buffer, jax.jit(buffer.add), read_all, sample, jax.jit(reprioritize)


def rollout_at(steps, actions, start, length):
    part = jax.tree.map(lambda x: x[start : start + length + 1], steps)
    return jaxrl.Rollout(part, actions[start : start + length], (), ())


def assert_holds(buffer, held, steps, actions, priorities):
    """`priorities` has each transition that should be there, by time and environment."""
    held = jax.device_get(held)
    places = {(t * buffer.num_envs + env) % buffer.size: (t, env) for t, env in priorities}
    assert set(np.flatnonzero(held.priority)) == places.keys()
    for place, (t, env) in places.items():
        expected = (*model_transition(steps, actions, t, env, buffer.n_step), priorities[t, env])
        for ours, theirs in zip(jax.tree.leaves(held[:6]), jax.tree.leaves(expected), strict=True):
            assert np.abs(ours[place] - np.float64(theirs)).max() < 1e-5


@pytest.mark.parametrize(("length", "capacity", "n_step"), [(1, 5, 1), (2, 7, 3), (6, 6, 4)])
@settings(max_examples=8)
@given(seed=st.integers(0, 2**31))
def test_stacks_returns_and_priorities_match_the_model(length, capacity, n_step, seed):
    buffer, add, read_all, sample, set_priorities = compiled(length, capacity, n_step)
    rng, total = np.random.default_rng(seed), 36
    games = [random_game(rng, total + 1) for _ in range(ENVS)]
    steps = jax.tree.map(lambda *x: np.stack(x, 1), *games)
    actions = rng.integers(100, size=(total, ENVS), dtype=np.int32)
    replay, priorities, highest = buffer.init(), {}, 1.0
    for start in range(0, total, length):
        replay = add(replay, rollout_at(steps, actions, start, length))
        newest = start + length - n_step
        priorities = {
            (t, env): priorities.get((t, env), highest)
            for t in range(max(newest - capacity + 1, 0), newest + 1)
            for env in range(ENVS)
            if not steps.last[t, env]
        }
        if priorities:
            batch = sample(replay, jax.random.key(start))
            new = rng.uniform(0.1, 3, 8).astype(np.float32)
            replay, highest = set_priorities(replay, batch, new), max(highest, new.max())
            places = {(t * ENVS + env) % buffer.size: (t, env) for t, env in priorities}
            for place in set(batch.place.tolist()):
                priorities[places[place]] = new[np.asarray(batch.place) == place].max()
        assert_holds(buffer, read_all(replay), steps, actions, priorities)
        assert replay.priorities[1] == pytest.approx(sum(priorities.values()), rel=1e-5)


@pytest.mark.parametrize("protocol", ["classic", "sticky"])
@pytest.mark.slow
def test_rebuilt_stacks_are_what_the_agent_saw(protocol, short_generations):
    limit = {"classic": 150, "sticky": 200}[protocol]
    env = jaxrl.make_env(
        "Breakout-v5", 4, protocol=protocol, frame_size=42, max_episode_steps=limit
    )
    state, first = env.reset(KEY)
    actions = random_actions(env, 600)
    state, steps = play(env, state, actions)
    env.close(state)
    steps = jax.tree.map(lambda a, b: np.concatenate([a[None], b]), first, steps)
    over, cut = steps.info["game_over"], steps.discount == 1
    assert (over & cut).any()
    assert (over & ~cut).any()
    assert (steps.last & ~over).any() == (protocol == "classic")

    buffer = Buffer(env.observation_spec, ACTION, 4, capacity=500, n_step=2)
    replay, add = buffer.init(), jax.jit(buffer.add)
    for start in range(0, 600, 100):
        replay = add(replay, rollout_at(steps, actions, start, 100))
    held = jax.jit(buffer.read)(replay, np.arange(buffer.size), GAMMA)
    kept = {(t, e): 1.0 for t in range(99, 599) for e in range(4) if not steps.last[t, e]}
    assert_holds(buffer, held, steps, actions, kept)


@pytest.mark.parametrize(("discount", "expected"), [(1, 0.25), (0, 0)])
def test_an_n_step_return_stops_at_the_episodes_end(discount, expected):
    steps = timesteps([0, 1, 2, 0, 50], [1, 1, discount, 1, 1], [0, 0, 1, 0, 0])
    steps = steps._replace(obs=jnp.arange(5.0)[:, None])
    buffer = Buffer(jaxrl.ArraySpec(()), ACTION, 1, capacity=4, n_step=3)
    replay = buffer.add(buffer.init(), jaxrl.Rollout(steps, jnp.zeros((4, 1), int), (), ()))
    first = buffer.read(replay, jnp.array([0]), 0.5)
    assert (first.reward, first.discount, first.next_obs) == (2, expected, 2)


def test_a_million_frames_are_stored_once():
    spec = jaxrl.make_env("Pong-v5").observation_spec
    replay = jax.eval_shape(Buffer(spec, ACTION, 4, capacity=250_000).init)
    assert 7.056e9 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) < 7.08e9


def test_leaves_are_drawn_in_proportion():
    leaves, weights = np.array([0, 15, 16, 300, 4999]), np.array([1.0, 2, 0.5, 4, 2.5])
    tree = sum_tree.assign(sum_tree.empty(5000), leaves, weights)
    counts = np.bincount(jax.jit(sum_tree.draw, static_argnums=2)(tree, KEY, 50_000))
    assert np.flatnonzero(counts).tolist() == leaves.tolist()
    np.testing.assert_allclose(counts[leaves] / 50_000, weights / 10, atol=0.007)


@settings(max_examples=25)
@given(st.integers(0, 2**31))
def test_rounding_never_leads_to_an_empty_leaf(seed):
    rng = np.random.default_rng(seed)
    pairs = 10 ** rng.uniform(-30, 30, (64, 2))
    pairs[np.arange(64), rng.integers(2, size=64)] = 0
    uniform = rng.choice([0, 1 - 2**-24, 1, rng.random()], 64)
    assert np.array_equal(jax.jit(sum_tree.goes_right)(*pairs.T, uniform), pairs[:, 1] > 0)


def test_importance_weights_undo_the_priorities():
    priority = jnp.array([1.0, 4, 16, 0])
    np.testing.assert_allclose(importance_weights(priority, 1.0), [1, 1 / 4, 1 / 16, 0], rtol=1e-6)
    np.testing.assert_allclose(importance_weights(priority, 0.5), [1, 1 / 2, 1 / 4, 0], rtol=1e-6)
    assert importance_weights(priority, 0).tolist() == [1, 1, 1, 0]


def test_a_sequence_is_the_steps_that_were_played_with_what_was_kept_of_them():
    buffer, rng = (
        Buffer(SPEC, ACTION, ENVS, 9, n_step=2, sequence_length=5),
        np.random.default_rng(0),
    )
    steps = jax.tree.map(lambda *x: np.stack(x, 1), *[random_game(rng, 31) for _ in range(ENVS)])
    numbers = np.arange(30 * ENVS, dtype=np.int32).reshape(30, ENVS)
    replay, add = buffer.init(Kept({"cell": numbers[0, 0]}, numbers[0, 0])), jax.jit(buffer.add)
    for t in range(0, 30, 3):
        kept = Kept({"cell": -numbers[t : t + 3]}, 2 * numbers[t : t + 3])
        replay = add(replay, rollout_at(steps, numbers, t, 3), kept)
    held = jax.device_get(jax.jit(buffer.read)(replay, np.arange(buffer.size), GAMMA))
    starts = {divmod(int(held.action[x]), ENVS): x for x in np.flatnonzero(held.priority)}
    assert starts.keys() == {
        (t, e) for t in range(17, 26) for e in range(ENVS) if not steps.last[t, e]
    }
    for (t, env), place in starts.items():
        played = steps, numbers, 2 * numbers
        for ours, theirs in zip(*map(jax.tree.leaves, (held.sequence[:3], played)), strict=True):
            assert np.array_equal(ours[:, place], theirs[t : t + len(ours), env])
        assert held.sequence.memory["cell"][place] == -numbers[t, env]
