"""Whole episodes of a fixed policy."""

import numbers
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, TimeStep, Tree
from jaxrl.envs import build_env
from jaxrl.envs.host.callback import original_errors
from jaxrl.training.episodes import by_game, keep_score, new_tally
from jaxrl.training.loop import spread_key
from jaxrl.training.policy import Policy, act_with

MAX_ENVS = 16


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

    def _start(self, memory: Tree, key: Key) -> Tree:
        reset_key, act_key = jax.random.split(key)
        return *self.env.reset(reset_key), memory, new_tally(self.env.num_envs), act_key

    def run(
        self, weights: Tree, memory: Tree, key: Key, spectator: Spectator | None
    ) -> list[Episode]:
        """The episodes in the order of their environments."""
        played: list[list[Episode]] = [[] for _ in self.shares]
        counts = np.zeros_like(self.shares)
        carry = self._start(memory, key)
        env_state = carry[0]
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

    def traced_scores(self, weights: Tree, memory: Tree, key: Key) -> jax.Array:
        """The scores that `run` gives, from a loop that `jit` and `vmap` can take."""
        kept = np.arange(self.shares.max()) < self.shares[:, None]

        def play_step(carries: Tree) -> Tree:
            carry, counts, scores = carries
            carry, (finished, score, _) = self._play_step(weights, carry)
            ending = finished[:, None] & (counts[:, None] == np.arange(kept.shape[1]))
            return carry, counts + finished, jnp.where(ending, score[:, None], scores)

        start = self._start(memory, spread_key(key, weights))
        carry, _, scores = jax.lax.while_loop(
            lambda carries: _anywhere((carries[1] < self.shares).any()),
            play_step,
            (start, jnp.zeros(len(kept), jnp.int32), jnp.zeros(kept.shape, jnp.float32)),
        )
        self.env.close(carry[0])
        return scores[kept]


@jax.custom_batching.custom_vmap
def _anywhere(flag: jax.Array) -> jax.Array:
    """Under vmap, whether it holds for any. Emulators that were reset together step together."""
    return flag


_anywhere.def_vmap(lambda size, batched, flags: (_anywhere(flags.any()), False))


class Evaluator(Series):
    """A series for the policies of one config."""

    def __init__(self, config: Config, agent: Agent, episodes: int, greedy: bool = False) -> None:
        def act(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> Tree:
            return act_with(agent, weights, memory, timestep, key, greedy)

        def make_env(games: int) -> Env:
            unseen = config.replace({"env": config.env.for_evaluation()})
            return build_env(unseen.replace({"env.num_envs": games * build_env(config).players}))

        super().__init__(make_env, act, episodes)

    def play(self, policy: Policy, key: Key, spectator: Spectator | None = None) -> list[Episode]:
        return self.run(policy.weights, policy.init_memory(self.env.num_envs), key, spectator)


def evaluate(
    policy: Policy, episodes: int = 10, key: Key | None = None, greedy: bool = False
) -> np.ndarray | jax.Array:
    """The returns of that many whole episodes; on Atari, the raw scores of whole games.

    It works under `jit` and `vmap`. For the policy of vmapped states it gives a row for each, and
    all of them play from the same starts.
    """
    evaluator = Evaluator(policy.config, policy.agent, episodes, greedy)
    key = jax.random.key(0) if key is None else key

    def scores(policy: Policy) -> Any:
        if np.ndim(policy.step):
            each = (jax.tree.map(itemgetter(i), policy) for i in range(np.shape(policy.step)[0]))
            return (jnp if traced else np).stack(list(map(scores, each)))
        if traced:
            memory = policy.init_memory(evaluator.env.num_envs)
            return evaluator.traced_scores(policy.weights, memory, key)
        return np.array([episode.score for episode in evaluator.play(policy, key)])

    # Under jit even the copy of a constant is a tracer.
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((policy, jnp.copy(key))))
    return scores(policy)
