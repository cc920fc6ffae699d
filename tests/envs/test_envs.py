"""One suite over every kind of environment, then the bridge's own promises."""

import subprocess
import sys
from functools import partial

import corridor  # noqa: F401 (registers it)
import gridworld  # noqa: F401
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import identical, keys, play, random_actions, skip_without_qt, slow

import jaxrl
from jaxrl.core.registry import components
from jaxrl.envs import atari, control
from jaxrl.envs.host import emulators, handles
from jaxrl.runs.storage.arrays import to_arrays
from jaxrl.runs.storage.states import as_snapshot

KEY = jax.random.key(0)
KINDS = {
    "classic": ("Breakout-v5", {}),
    "sticky ram": ("Breakout-v5", {"protocol": "sticky", "observation": "ram", "actions": [1, 2]}),
    "discrete control": ("CartPole-v1", {}),
    "continuous control": ("Pendulum-v1", {}),
    "box2d": ("LunarLanderContinuous-v3", {}),
    "mujoco": ("Hopper-v4", {}),
    "plug-in": ("Corridor", {}),
    "jax, discrete": ("CartPole-v1", {"backend": "jax"}),
    "jax, continuous": ("Pendulum-v1", {"backend": "jax"}),
    "duel": ("DuelPong", {"observation": "pixels", "frame_size": 16}),
    "silhouettes": ("Breakout-v5", {"observation": "pair"}),
    "spread": ("Spread", {"players": 2, "continuous": True}),
    "explore": ("Explore", {"players": 2}),
    "gymnasium": ("gymnasium:Gridworld-v0", {}),
    "gymnasium, continuous": ("gymnasium:Pendulum-v1", {}),
    "minigrid": ("BabyAI-GoToLocal-v0", {}),
    "captions": ("Captions", {}),
    "procgen": ("StarpilotEasy-v0", {}),
    "doom": ("Basic-v1", {"frame_size": 16}),
}


HEAVY = ("doom", "classic", "silhouettes", "procgen")


@pytest.fixture(params=[slow(kind) if kind in HEAVY else kind for kind in KINDS])
def make_env(request, monkeypatch):
    id, settings = KINDS[request.param]
    skip_without_qt(id)
    # Each of Doom's generations starts its engines anew.
    monkeypatch.setattr(emulators, "GENERATION_STEPS", 300 if request.param == "doom" else 100)
    return lambda: jaxrl.make_env(id, num_envs=2, **settings)


def run(env, key, actions):
    state, first = env.reset(key)
    state, steps = play(env, state, actions)
    env.close(state)
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, steps)


def test_timesteps_meet_the_contract_and_a_saved_snapshot_goes_on_alike(make_env, tmp_path):
    env = make_env()
    actions, reset, play_on = (
        random_actions(env, 420),
        jax.jit(env.reset),
        jax.jit(partial(play, env)),
    )
    start, first = reset(KEY)
    middle, early = play_on(start, actions[:210])
    np.savez(tmp_path / "saved.npz", allow_pickle=False, **to_arrays(env.snapshot(middle)))
    end, late = play_on(middle, actions[210:])
    env.close(end)
    steps = jax.tree.map(lambda a, *b: np.concatenate([a[None], *b]), first, early, late)
    specs = jax.tree.map(lambda x: jaxrl.ArraySpec(x.shape[2:], x.dtype), steps.obs)
    assert specs == env.observation_spec
    assert {x.shape[:2] for x in jax.tree.leaves(steps)} == {(421, 2)}
    assert steps.reward.dtype == steps.discount.dtype == np.float32
    assert steps.last.any(0).all()
    assert steps.first[0].all()
    assert np.array_equal(steps.first[1:], steps.last[:-1])
    assert not (steps.first & steps.last).any()
    assert (steps.reward[steps.first] == 0).all()
    assert (steps.discount[~steps.last] == 1).all()

    # Another Env shares nothing with the first but the file.
    other, saved = make_env(), dict(np.load(tmp_path / "saved.npz"))
    twin = other.restore(as_snapshot(saved, reset.eval_shape(KEY)[0]))
    twin, twin_late = play(other, twin, actions[210:])
    other.close(twin)
    assert identical(twin_late, late)
    assert not identical(early, late)

    ignored = steps.last[:-1]
    actions[ignored] = random_actions(env, 420, seed=1)[ignored]
    middle, again = play_on(reset(KEY)[0], actions[:210])
    end, once_more = play_on(middle, actions[210:])
    env.close(end)
    assert identical((again, once_more), (early, late))


@pytest.mark.parametrize(("id", "steps"), [("Pong-v5", 30), ("CartPole-v1", 150)])
def test_under_vmap_each_seed_sees_what_it_sees_alone(id, steps, short_generations):
    env = jaxrl.make_env(id, num_envs=2)
    actions = np.stack([random_actions(env, steps, seed) for seed in range(2)])
    together = jax.jit(jax.vmap(lambda key, a: run(env, key, a)))(keys(4, 5), actions)
    for replica, seed in enumerate((4, 5)):
        alone = run(env, jax.random.key(seed), actions[replica])
        assert identical(alone, jax.tree.map(lambda x, replica=replica: x[replica], together))
    assert not np.array_equal(together.obs[0], run(env, jax.random.key(5), actions[0]).obs)


def test_vmap_nests():
    env = jaxrl.make_env("CartPole-v1", num_envs=3)
    actions = random_actions(env, 20)
    grid = jax.vmap(jax.vmap(lambda key: run(env, key, actions).obs))(
        keys(0, 1, 2, 3).reshape(2, 2)
    )
    assert np.array_equal(grid[1, 0], run(env, jax.random.key(2), actions).obs)


def test_no_two_slots_seeds_or_generations_share_an_emulator_seed():
    all_keys = np.asarray(jax.random.key_data(keys(*range(20))))
    seeds = [
        emulators.emulator_seed(k, i, g) for k in all_keys for i in range(16) for g in range(5)
    ]
    assert len(set(seeds)) == len(seeds)


def test_a_replay_is_bounded_and_cuts_no_episode_short(short_generations):
    env = jaxrl.make_env("Pendulum-v1", num_envs=2)
    state, steps = play(env, env.reset(KEY)[0], random_actions(env, 2000))
    assert np.flatnonzero(steps.last[:, 0]).tolist() == list(range(199, 2000, 201))
    assert len(np.unique(steps.obs[steps.first], axis=0)) == steps.first.sum()
    assert env.snapshot(state)["actions"].shape[1] <= 40 + 201
    assert len(handles.look_up(np.asarray(state.handle)).pools) == 1
    env.close(state)


def test_a_replay_that_goes_astray_warns():
    env = jaxrl.make_env("CartPole-v1")
    state, _ = play(env, env.reset(KEY)[0], random_actions(env, 5))
    snapshot = env.snapshot(state)
    with pytest.warns(UserWarning, match="did not replay exactly"):
        env.close(env.restore(snapshot | {"actions": 1 - snapshot["actions"]}))
    env.close(state)


def test_an_old_or_closed_state_is_an_error():
    env = jaxrl.make_env("CartPole-v1", num_envs=2)
    old, _ = env.reset(KEY)
    state, _ = env.step(old, jnp.array([0, 1]))
    with pytest.raises(ValueError, match="state is old"):
        env.step(old, jnp.array([0, 1]))
    with pytest.raises(ValueError, match="reset with 1 keys"):
        env.step(jax.tree.map(lambda x: jnp.stack([x, x]), state), jnp.zeros((2, 2), int))
    env.close(state)
    with pytest.raises(ValueError, match="state is closed"):
        env.step(state, jnp.array([0, 1]))


@pytest.mark.parametrize(
    ("actions", "cause"),
    [([0, 2], "out of range"), ([0, -1], "out of range"), ([0], "shape"), ([0.5, 1], "integers")],
)
def test_wrong_actions_are_refused_and_leave_the_state_usable(actions, cause):
    env = jaxrl.make_env("CartPole-v1", num_envs=2)
    state, _ = env.reset(KEY)
    with pytest.raises(ValueError, match=cause):
        env.step(state, jnp.array(actions))
    env.close(env.step(state, jnp.array([0, 1]))[0])


@pytest.mark.slow
@pytest.mark.parametrize("id", [id for id, x in components["env"].items() if not x.plugin])
def test_every_id_resets_and_steps(id):
    skip_without_qt(id)
    tall = {"cropped": True} if id.removesuffix("-v5") in atari.TALL else {}
    env = jaxrl.make_env(id, 3 if id in ("Spread", "Explore") else 1, **tall)
    state, timestep = env.reset(KEY)
    for action in random_actions(env, 3):
        state, timestep = env.step(state, action)
    env.close(state)
    specs = jax.tree.map(lambda x: jaxrl.ArraySpec(x.shape[1:], x.dtype), timestep.obs)
    assert specs == env.observation_spec
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(timestep))


@pytest.mark.slow
def test_mujoco_is_said_to_render_wherever_envpool_can():
    direct = (
        "import jaxrl, envpool; p = envpool.make_gymnasium('Hopper-v4', render_mode='rgb_array')"
    )
    drawn = subprocess.run([sys.executable, "-c", f"{direct}; p.reset(); p.render()"])
    if drawn.returncode:
        pytest.skip("MuJoCo needs Mesa's EGL")
    assert control._mujoco_renders()
