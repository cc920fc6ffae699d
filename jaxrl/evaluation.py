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
from jaxrl.episodes import keep_score, new_tally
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


class Evaluator:
    """Compiles once, and then plays a number of episodes with any policy of one config."""

    def __init__(self, config: Config, agent: Agent, episodes: int, greedy: bool = False) -> None:
        if not isinstance(episodes, numbers.Integral) or episodes < 1:
            raise InputError(f"episodes should be a whole number of at least 1, not {episodes!r}")
        rounds = -(-episodes // MAX_ENVS)
        num_envs = -(-episodes // rounds)
        # Keeping the first episodes to finish would favour short ones, so each has a fixed share.
        self.shares: np.ndarray = np.bincount(np.arange(episodes) % num_envs)
        self.env: Env = build_env(config.replace({"env.num_envs": num_envs}))

        def play_step(params: Tree, step: jax.Array, carry: Tree) -> Tree:
            env_state, timestep, memory, tally, key = carry
            key, act_key = jax.random.split(key)
            policy = Policy(config, agent, params, step)
            action, memory = policy.act(memory, timestep, act_key, greedy)
            env_state, timestep = self.env.step(env_state, action)
            tally, ended = keep_score(tally, timestep)
            return (env_state, timestep, memory, tally, key), ended

        self._play_step: Callable[..., Tree] = jax.jit(play_step)

    def play(self, policy: Policy, key: Key, spectator: Spectator | None = None) -> list[Episode]:
        """The episodes in the order of their environments."""
        num_envs = self.env.num_envs
        reset_key, act_key = jax.random.split(key)
        step = jnp.asarray(policy.step, jnp.float32)
        played: list[list[Episode]] = [[] for _ in range(num_envs)]
        counts = np.zeros(num_envs, int)
        env_state, timestep = self.env.reset(reset_key)
        carry = (env_state, timestep, policy.init_memory(num_envs), new_tally(num_envs), act_key)
        try:
            while (counts < self.shares).any():
                with original_errors():
                    carry, ended = self._play_step(policy.params, step, carry)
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


def evaluate(
    policy: Policy, episodes: int = 10, key: Key | None = None, greedy: bool = False
) -> np.ndarray:
    """The returns of that many whole episodes; on Atari, raw scores of whole games."""
    evaluator = Evaluator(policy.config, policy.agent, episodes, greedy)
    played = evaluator.play(policy, jax.random.key(0) if key is None else key)
    return np.array([episode.score for episode in played])
