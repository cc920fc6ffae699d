"""Whole episodes of a fixed policy."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import build_env
from jaxrl.envs.callback import original_errors
from jaxrl.episodes import by_game, keep_score, new_tally
from jaxrl.errors import InputError
from jaxrl.settings import Config
from jaxrl.types import Agent, Env, Explore, Key, TimeStep, Tree

MAX_ENVS = 16


@dataclass(frozen=True)
class Policy:
    """A trained agent that no longer learns. Its normalisation statistics are frozen in it."""

    config: Config
    agent: Agent
    params: Tree
    step: int | jax.Array

    @property
    def weights(self) -> Tree:
        """The fields that are arrays, for a compiled function to take."""
        return self.params, jnp.asarray(self.step, jnp.float32)

    def init_memory(self, num_envs: int) -> Tree:
        return self.agent.init_memory(num_envs)

    def act(
        self, memory: Tree, timestep: TimeStep, key: Key, greedy: bool = False
    ) -> tuple[jax.Array, Tree]:
        """The actions and the next memory. Unless greedy, as the agent's paper evaluates."""
        explore = Explore.GREEDY if greedy else Explore.EVALUATION
        step = jnp.asarray(self.step, jnp.float32)
        return self.agent.act(self.params, memory, timestep, key, step, explore)[:2]


class Episode(NamedTuple):
    score: float
    length: int


# Sees the environments' state at each step, and how many episodes each has finished before it.
Spectator = Callable[[Tree, np.ndarray], None]
# (weights, memory, timestep, key) -> (action, memory)
Act = Callable[[Tree, Tree, TimeStep, Key], tuple[jax.Array, Tree]]


class Series:
    """Compiles once, and then plays a number of whole episodes with any weights.

    `make_env` takes a number of games, each of which has a row for each of its players.
    """

    def __init__(self, make_env: Callable[[int], Env], act: Act, episodes: int) -> None:
        if not isinstance(episodes, numbers.Integral) or episodes < 1:
            raise InputError(f"episodes should be a whole number of at least 1, not {episodes!r}")
        rounds = -(-episodes // MAX_ENVS)
        games = -(-episodes // rounds)
        # Keeping the first episodes to finish would favour short ones, so each has a fixed share.
        self.shares: np.ndarray = np.bincount(np.arange(episodes) % games)
        self.env: Env = make_env(games)

        def play_step(weights: Tree, carry: Tree) -> Tree:
            env_state, timestep, memory, tally, key = carry
            key, act_key = jax.random.split(key)
            action, memory = act(weights, memory, timestep, act_key)
            env_state, timestep = self.env.step(env_state, action)
            tally, ended = keep_score(tally, timestep)
            ended = jax.tree.map(lambda x: x[:: self.env.players], by_game(ended, self.env.players))
            return (env_state, timestep, memory, tally, key), ended[:3]

        self._play_step: Callable[..., Tree] = jax.jit(play_step)

    def run(
        self, weights: Tree, memory: Tree, key: Key, spectator: Spectator | None
    ) -> list[Episode]:
        """The episodes in the order of their environments."""
        reset_key, act_key = jax.random.split(key)
        played: list[list[Episode]] = [[] for _ in self.shares]
        counts = np.zeros_like(self.shares)
        env_state, timestep = self.env.reset(reset_key)
        carry = (env_state, timestep, memory, new_tally(self.env.num_envs), act_key)
        try:
            while (counts < self.shares).any():
                with original_errors():
                    carry, ended = self._play_step(weights, carry)
                    finished, score, length = jax.device_get(ended)
                env_state = carry[0]
                if spectator:
                    spectator(env_state, counts)
                for i in np.flatnonzero(finished & (counts < self.shares)):
                    played[i].append(Episode(float(score[i]), int(length[i])))
                    counts[i] += 1
        finally:
            self.env.close(env_state)
        return [episode for episodes in played for episode in episodes]


class Evaluator(Series):
    """A series for the policies of one config."""

    def __init__(self, config: Config, agent: Agent, episodes: int, greedy: bool = False) -> None:
        def act(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> Tree:
            return Policy(config, agent, *weights).act(memory, timestep, key, greedy)

        def make_env(games: int) -> Env:
            unseen = config.replace({"env": config.env.for_evaluation()})
            return build_env(unseen.replace({"env.num_envs": games * build_env(config).players}))

        super().__init__(make_env, act, episodes)

    def play(self, policy: Policy, key: Key, spectator: Spectator | None = None) -> list[Episode]:
        return self.run(policy.weights, policy.init_memory(self.env.num_envs), key, spectator)


def evaluate(
    policy: Policy, episodes: int = 10, key: Key | None = None, greedy: bool = False
) -> np.ndarray:
    """The returns of that many whole episodes; on Atari, raw scores of whole games."""
    evaluator = Evaluator(policy.config, policy.agent, episodes, greedy)
    played = evaluator.play(policy, jax.random.key(0) if key is None else key)
    return np.array([episode.score for episode in played])
