import functools
import os
import traceback

import gridworld
import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces, wrappers
from helpers import cli, fingerprints, identical, play, random_actions, slow, small_config

import jaxrl
from benchmarks.common import summary
from jaxrl.envs import build_env
from jaxrl.networks.distributions import to_action
from jaxrl.training.episodes import keep_score, new_tally

KEY = jax.random.key(0)


class Odd(gymnasium.Env):
    """It shows the action that it was given. It raises when a file tells it to."""

    action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])
    observation_space = spaces.Dict(
        given=spaces.Box(-5, 5, (2,), np.int64),
        inner=spaces.Dict(time=spaces.Discrete(9), picture=spaces.Box(0, 255, (2, 2, 3), np.uint8)),
    )

    def __init__(self, trap=None, noisy=False):
        self.trap, self.noisy, self.steps = trap, noisy, 0

    def show(self, action):
        picture = np.frombuffer(os.urandom(12) if self.noisy else bytes(12), np.uint8)
        return {"given": action, "inner": {"time": self.time, "picture": picture.reshape(2, 2, 3)}}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.show([0, 0]), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.trap and self.trap.exists() and self.steps > 200:
            raise FileNotFoundError(2, "the simulator went away")
        return self.show(action), action[0], False, self.time == 8, {}


gymnasium.register("Odd-v0", Odd, disable_env_checker=True)


def test_nested_observations_and_several_choices_arrive_whole():
    env = jaxrl.make_env("gymnasium:Odd-v0")
    state, steps = play(env, env.reset(KEY)[0], np.arange(6)[:, None])
    env.close(state)
    assert steps.obs["given"][:, 0].tolist() == [[a, b] for a in (1, 2) for b in (-1, 0, 1)]
    assert np.array_equal(steps.obs["inner"]["time"][:, 0], np.eye(9)[1:7])
    assert steps.obs["inner"]["picture"].dtype == np.uint8


@pytest.mark.slow
def test_subprocesses_play_the_same_games_and_end_with_them():
    played, before = [], set(psutil.Process().children())
    for processes in (0, 2):
        env = jaxrl.make_env("gymnasium:Gridworld-v0", 3, processes=processes)
        state, steps = play(env, env.reset(KEY)[0], random_actions(env, 50))
        played.append((steps, env.render(state)))
        assert len(set(psutil.Process().children()) - before) == processes
        env.close(state)
    assert identical(*played)
    assert not set(psutil.Process().children()) - before


@pytest.mark.slow
def test_the_gridworld_is_solved_from_a_factory(tmp_path):
    def factory():
        return gymnasium.wrappers.TimeLimit(gridworld.Gridworld(), 20)

    config = jaxrl.load_config("ppo/cartpole", {"total_steps": 15_000})
    jaxrl.run(config, out=tmp_path, env=factory)
    assert jaxrl.evaluate(jaxrl.load_policy(tmp_path, env=factory), 100).mean() > 0.93


@pytest.mark.parametrize("processes", [0, slow(1)])
@pytest.mark.slow
def test_an_exception_keeps_its_traceback_and_the_run_resumes(processes, tmp_path):
    config = small_config(env__id="gymnasium:Odd-v0", env__processes=processes, total_steps=1024)
    trap = tmp_path / "trap"

    def env():
        return Odd(trap)

    def run(name):
        return jaxrl.run(config, out=tmp_path / name, env=env)

    run("whole")
    trap.touch()
    with pytest.raises(FileNotFoundError, match="went away") as caught:
        run("broken")
    assert "raise FileNotFoundError(2" in "".join(traceback.format_exception(caught.value))
    assert summary(tmp_path / "broken")["status"] == "failed"
    assert jaxrl.load_policy(tmp_path / "broken", env=env).step == 512
    trap.unlink()
    run("broken")
    assert fingerprints(tmp_path / "broken") == fingerprints(tmp_path / "whole")


@pytest.mark.slow
def test_an_environment_that_does_not_replay_resumes_only_if_that_is_accepted(tmp_path):
    def env():
        return Odd(noisy=True)

    jaxrl.run(small_config(total_steps=256), out=tmp_path, env=env, callback=lambda _: True)
    with pytest.raises(ValueError, match=r"did not replay exactly.*--accept-changes"):
        jaxrl.resume(tmp_path, env=env)
    with pytest.warns(UserWarning, match="did not replay exactly"):
        assert jaxrl.resume(tmp_path, env=env, accept_changes=True)["status"] == "finished"


def first_steps(factory):
    env = build_env(small_config().with_factories(env=factory))
    state, _ = env.reset(KEY)
    try:
        return env.step(state, np.zeros(4, int))[1]
    finally:
        env.close(state)


def pole(*wrappers):
    return lambda: functools.reduce(lambda env, f: f(env), wrappers, gymnasium.make("CartPole-v1"))


def halved(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2)


@pytest.mark.parametrize(
    ("around", "paid", "score"),
    [
        ([halved, halved], 0.25, 1),
        ([halved, wrappers.RecordEpisodeStatistics, halved], 0.25, 0.5),
        ([halved, wrappers.RecordEpisodeStatistics], 0.5, 0.5),
    ],
)
def test_a_wrapper_changes_what_the_learner_is_paid_and_not_the_score(around, paid, score):
    timestep = first_steps(pole(*around))
    assert timestep.reward.tolist() == [paid] * 4
    assert keep_score(new_tally(4), timestep)[0].score.tolist() == [score] * 4


def showing(space, obs, reward=0.0):
    class Showing(gymnasium.Env):
        observation_space, action_space = space, spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return space.sample(), {}

        def step(self, action):
            return obs, reward, False, False, {}

    return Showing


ONLY_ONE, BYTES = Odd(), spaces.Box(0, 255, (1,), np.uint8)


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda: wrappers.TimeLimit(ONLY_ONE, 5), "the same Odd twice"),
        (pole(wrappers.NormalizeObservation, halved), "network.normalize_observations"),
        (pole(wrappers.NormalizeReward), "agent.normalize_rewards"),
        (showing(BYTES, [0.5]), "do not fit its space of uint8"),
        (showing(BYTES, [300]), "do not fit its space of uint8"),
        (showing(spaces.Discrete(3), -1), "not in its space"),
        (showing(spaces.Tuple([spaces.Discrete(3), BYTES]), (1.5, [1])), "not in its space"),
        (showing(spaces.MultiBinary(2), [0, 2]), "not in its space"),
        (showing(spaces.Dict(x=BYTES), {}), "lacks 'x'"),
        (showing(spaces.Box(0, 1, (1,)), [np.nan]), "observation that is not finite"),
        (showing(BYTES, [1], np.inf), "reward that is not finite"),
    ],
)
def test_an_environment_that_would_be_misread_is_refused(factory, cause):
    with pytest.raises(ValueError, match=cause):
        first_steps(factory)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["env.id=gymnasium:Cartpole-v1"], "did you mean 'gymnasium:CartPole-v1'"),
        (["env.id=gymnasium:antigravity:CartPole-v1"], "--plugin"),
        (["env.id=gymnasium:Odd-v0", "network.observes=gives"], "did you mean 'given'"),
        (["network.observes=given"], "a dictionary"),
    ],
)
def test_wrong_names_are_refused(words, cause, tmp_path):
    status, _, err = cli("train", "ppo/cartpole", *words, "--out", tmp_path)
    assert status == 2
    assert cause in err


def recorder(space, seen):
    class Recorder(gymnasium.Env):
        observation_space, action_space = spaces.Box(-1, 1, (1,)), space

        def reset(self, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            seen.append(action)
            return np.zeros(1, np.float32), 0.0, False, False, {}

    return Recorder


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Box(-2, 2, (1,), np.int64), [-2, -1, 0, 1, 2]),
        (spaces.Box(254, 255, (), np.uint8), [254, 255]),
        (spaces.Box(0, 1, (1,), bool), [False, True]),
        (spaces.Box(-0.1, 0.1, (1,), np.float64), None),
        (spaces.Box(0.1, 0.7, (1,), np.float16), None),
    ],
)
def test_every_action_is_in_the_space_and_all_of_the_space_is_reached(space, values):
    env = build_env(small_config().with_factories(env=recorder(space, seen := [])))
    samples = np.linspace(-1, 1, 400, dtype=np.float32).reshape(100, 4, 1)
    state = env.reset(KEY)[0]
    for action in to_action(samples, env.action_spec):
        state, _ = env.step(state, np.asarray(action))
    env.close(state)
    assert all(map(space.contains, seen))
    found, counts = np.unique(seen, return_counts=True)
    if values:
        assert found.tolist() == values
        assert np.ptp(counts) <= 2
    np.testing.assert_allclose(found[[0, -1]], [space.low.min(), space.high.max()], rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.MultiDiscrete([2] * 64), "18,446,744,073,709,551,616 combinations"),
        (spaces.Box(0, 2**40, (1,), np.int64), "cannot cover evenly"),
        (spaces.Box(1e9, 1e9 + 1, (1,), np.float64), "cannot cover evenly"),
        (spaces.Box(-3e38, 3e38, (1,)), "cannot cover evenly"),
        (spaces.Box(-np.inf, np.inf, (1,)), "finite bounds"),
    ],
)
def test_an_action_space_that_cannot_be_played_is_refused(space, cause):
    with pytest.raises(ValueError, match=cause):
        jaxrl.make_train(small_config(), env=recorder(space, []))


def test_an_environment_has_the_same_floats_under_jit_as_outside_it():
    class Tiny(recorder(spaces.Discrete(2), [])):
        def step(self, action):
            return (
                np.zeros(1, np.float32),
                float(np.float32(1e-30) * np.float32(1e-10) > 0),
                False,
                False,
                {},
            )

    env = build_env(small_config().with_factories(env=Tiny))
    state, steps = jax.jit(lambda key: play(env, env.reset(key)[0], np.zeros((300, 4), int)))(KEY)
    env.close(state)
    assert (steps.reward == 1).all()


@pytest.mark.slow
def test_only_a_video_asks_for_a_render_mode(tmp_path):
    modes = set()

    class Watched(gridworld.Gridworld):
        def reset(self, **options):
            modes.add(self.render_mode)
            return super().reset(**options)

    gymnasium.register("Watched-v0", Watched, max_episode_steps=3)
    jaxrl.run(
        small_config(env__id="gymnasium:Watched-v0", total_steps=128, eval_every=128), out=tmp_path
    )
    assert modes == {None}
    assert cli("eval", tmp_path, "--video", tmp_path / "walk.gif").status == 0
    assert modes == {None, "rgb_array"}
