"""Rallies of DuelPong between two players, who may see the game in different ways."""

import operator
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Key, TimeStep, Tree
from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.duel import rules
from jaxrl.training.evaluation import Series, Spectator, act_with


class Player(NamedTuple):
    weights: Tree
    init_memory: Callable[[int], Tree]
    # (weights, memory, timestep of the courts with itself on the left, key) -> (controls, memory)
    steer: Callable[[Tree, Tree, TimeStep, Key], tuple[jax.Array, Tree]]


class Result(NamedTuple):
    """From the side of the left player, or of the one named first."""

    wins: int = 0
    losses: int = 0
    draws: int = 0

    def reversed(self) -> "Result":
        return Result(self.losses, self.wins, self.draws)

    def plus(self, other: "Result") -> "Result":
        return Result(*map(operator.add, self, other))


def built_in_player(name: str) -> Player:
    def steer(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> tuple[jax.Array, Tree]:
        return jax.vmap(duel.BUILT_IN[name])(jax.random.split(key, len(timestep.first))), memory

    return Player((), lambda num_envs: (), steer)


def trained_player(
    config: Config, agent: Agent, weights: Tree = None, greedy: bool = False
) -> Player:
    """Its weights are a `Policy.weights`."""
    settings = cast(duel.Settings, config.env)

    def steer(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> tuple[jax.Array, Tree]:
        seen = timestep._replace(obs=jax.vmap(settings.view)(timestep.obs))
        action, memory, _ = act_with(agent, weights, memory, seen, key, greedy)
        return settings.control(action), memory

    return Player(weights, agent.init_memory, steer)


def from_the_right(timestep: TimeStep) -> TimeStep:
    return timestep._replace(obs=rules.mirror(timestep.obs), reward=-timestep.reward)


class Match:
    """Compiles once for two players, who change sides halfway."""

    def __init__(self, first: Player, second: Player, rallies: int, shown: bool = False) -> None:
        self._players, self._shown = (first, second), shown
        counts = rallies - rallies // 2, rallies // 2
        self._halves = [self._half(side, count) for side, count in enumerate(counts) if count]

    def _half(self, side: int, rallies: int) -> Series:
        order = -1 if side else 1

        def steer(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> Tree:
            seen = (timestep, from_the_right(timestep))[::order]
            keys = list(jax.random.split(key))[::order]
            each = zip(self._players, weights, memory, seen, keys, strict=True)
            moves = [player.steer(own, past, view, key) for player, own, past, view, key in each]
            controls, memory = zip(*moves, strict=True)
            return jnp.stack(controls[::order], -1), memory, None

        return Series(duel.courts, steer, rallies, rules.MAX_STEPS, self._shown)

    def play(
        self, key: Key, spectator: Spectator = lambda *seen: None, weights: Tree = None
    ) -> list[Result]:
        """The first player's results on the left and on the right. `weights` replace its own."""
        first, second = self._players
        both = first.weights if weights is None else weights, second.weights
        results = [Result(), Result()]

        def spectate(state: Tree, finished: np.ndarray) -> None:
            spectator(state, np.concatenate([[sum(results[0]) + finished[0]], finished[1:]]))

        for side, series in enumerate(self._halves):
            memory = tuple(player.init_memory(series.env.num_envs) for player in self._players)
            rallies = series.run(both, memory, jax.random.fold_in(key, side), spectate)
            signs = np.sign([rally.score for rally in rallies]) * (-1 if side else 1)
            results[side] = Result(*(int((signs == sign).sum()) for sign in (1, -1, 0)))
        return results
