import os
import traceback

import gridworld
import gymnasium
import jax
import numpy as np
import psutil
import pytest
from common import summary
from gymnasium import spaces
from helpers import cli, fingerprints, identical, play, random_actions, slow, small_config

import jaxrl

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


def test_resuming_says_when_an_environment_does_not_replay(tmp_path):
    def run(steps):
        return jaxrl.run(small_config(total_steps=steps), out=tmp_path, env=lambda: Odd(noisy=True))

    run(128)
    with pytest.warns(UserWarning, match="did not replay exactly"):
        assert run(256)["status"] == "finished"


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
