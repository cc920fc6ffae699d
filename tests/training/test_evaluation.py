"""Evaluation spends nothing on games that have given their share, or on a second forward pass."""

import jax
import numpy as np
import pytest
from helpers import cli

import jaxrl
from jaxrl.envs.host.emulators import Emulators
from jaxrl.training.evaluation import Evaluator, Series
from jaxrl.training.loop import Loop


@pytest.fixture
def emulated(monkeypatch):
    """How many emulators took each step."""
    counts, receive = [], Emulators.receive

    def counting(self):
        counts.append(sum(map(len, self._busy.values())))
        return receive(self)

    monkeypatch.setattr(Emulators, "receive", counting)
    return counts


@pytest.mark.parametrize(("game", "episodes"), [("Breakout", 3), ("CartPole-v1", 40)])
def test_finished_games_rest_and_the_scores_are_the_same(game, episodes, emulated):
    def play(shown):
        def act(weights, memory, timestep, key):
            actions = series.env.action_spec.n
            return jax.random.randint(key, timestep.first.shape, 0, actions), memory, None

        emulated.clear()
        series = Series(lambda games: jaxrl.make_env(game, games), act, episodes, 1000, shown)
        return series.run({}, {}, jax.random.key(0), lambda *_: None)

    played = play(shown=False)
    assert emulated[-1] < emulated[0]
    assert played == play(shown=True)
    assert emulated[-1] == emulated[0]


@pytest.mark.slow
def test_they_rest_in_a_runs_evaluation_and_in_the_commands(emulated, tmp_path):
    settings = {"total_steps": 512, "eval_every": 512, "eval_episodes": 8}
    jaxrl.run(jaxrl.load_config("ppo/cartpole", settings), out=tmp_path)
    assert emulated[-1] < 8
    emulated.clear()
    assert cli("eval", tmp_path, "--episodes", 8)[0] == 0
    assert emulated[-1] < emulated[0]


@pytest.mark.parametrize("preset", ["ppo/cartpole", "dqn/cartpole", "pqn/cartpole"])
def test_one_pass_both_acts_and_finds_a_nan(preset):
    config = jaxrl.load_config(preset, {"env.backend": "jax"})
    agent = Loop(config).agent
    state = jax.eval_shape(agent.init, jax.random.key(0))
    params = jax.tree.map(lambda x: np.full(x.shape, np.nan, x.dtype), agent.policy(state))
    evaluator = Evaluator(config, agent._replace(predict=pytest.fail), episodes=1)
    with pytest.raises(ValueError, match="not finite"):
        evaluator.play((params, np.int32(0)), jax.random.key(0))
