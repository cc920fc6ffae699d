"""Evaluation spends no emulation on games that have given their share of episodes."""

import jax
import pytest

import jaxrl
from jaxrl.envs.host.emulators import Emulators
from jaxrl.training.evaluation import Series


@pytest.mark.parametrize(("game", "episodes"), [("Breakout", 3), ("CartPole-v1", 40)])
def test_finished_games_rest_and_the_scores_are_the_same(game, episodes, monkeypatch):
    def act(weights, memory, timestep, key):
        return jax.random.randint(key, timestep.first.shape, 0, series.env.action_spec.n), memory

    emulated, receive = [], Emulators.receive

    def counting(self):
        emulated.append(sum(map(len, self._busy.values())))
        return receive(self)

    monkeypatch.setattr(Emulators, "receive", counting)
    series = Series(lambda games: jaxrl.make_env(game, games), act, episodes, 1000)
    played = series.run({}, {}, jax.random.key(0), None)
    assert emulated[-1] < emulated[0]
    emulated.clear()
    assert played == series.run({}, {}, jax.random.key(0), lambda *_: None)
    assert emulated[-1] == emulated[0]
