"""Rallies of DuelPong between two players, who may see the game in different ways."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import duel
from jaxrl.envs.duel import rules
from jaxrl.evaluation import Policy, Series, Spectator
from jaxrl.types import Key, TimeStep, Tree


class Player(NamedTuple):
    init_memory: Callable[[int], Tree]
    # (memory, timestep of the courts with itself on the left, key) -> (controls, memory)
    steer: Callable[[Tree, TimeStep, Key], tuple[jax.Array, Tree]]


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
    def steer(memory: Tree, timestep: TimeStep, key: Key) -> tuple[jax.Array, Tree]:
        return jax.vmap(duel.BUILT_IN[name])(jax.random.split(key, len(timestep.first))), memory

    return Player(lambda num_envs: (), steer)


def trained_player(policy: Policy, settings: duel.Settings) -> Player:
    def steer(memory: Tree, timestep: TimeStep, key: Key) -> tuple[jax.Array, Tree]:
        seen = timestep._replace(obs=jax.vmap(settings.view)(timestep.obs))
        action, memory = policy.act(memory, seen, key)
        return rules.direction(action), memory

    return Player(policy.init_memory, steer)


def play_rallies(
    left: Player, right: Player, rallies: int, key: Key, spectator: Spectator | None = None
) -> Result:
    def steer(_: Tree, memory: Tree, timestep: TimeStep, key: Key) -> tuple[jax.Array, Tree]:
        mirrored = timestep._replace(obs=rules.mirror(timestep.obs), reward=-timestep.reward)
        left_key, right_key = jax.random.split(key)
        left_control, left_memory = left.steer(memory[0], timestep, left_key)
        right_control, right_memory = right.steer(memory[1], mirrored, right_key)
        return jnp.stack([left_control, right_control], -1), (left_memory, right_memory)

    series = Series(duel.courts, steer, rallies)
    memory = tuple(player.init_memory(series.env.num_envs) for player in (left, right))
    rewards = np.sign([rally.score for rally in series.run((), memory, key, spectator)])
    return Result(*(int((rewards == sign).sum()) for sign in (1, -1, 0)))
