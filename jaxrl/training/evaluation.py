"""Whole episodes of a fixed policy."""

import numbers
import warnings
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
from jaxrl.envs.host.bridge import retire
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

    `make_env` takes a number of games, each of which has a row for each of its players. Unless they
    are `shown`, emulators stop once they have played their share.
    """

    def __init__(
        self,
        make_env: Callable[[int], Env],
        act: Act,
        episodes: int,
        max_steps: int,
        shown: bool = False,
    ) -> None:
        if not isinstance(episodes, numbers.Integral) or episodes < 1:
            raise InputError(f"episodes should be a whole number of at least 1, not {episodes!r}")
        self.max_steps: int = max_steps
        self._shown: bool = shown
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
        cuts = 0
        # An environment cannot be reset alone, so what is left after a cut takes a new batch.
        while (np.array(list(map(len, played))) < self.shares).any():
            cuts += self._play(
                weights, memory, jax.random.fold_in(key, cuts) if cuts else key, played, spectator
            )
        if cuts:
            self._warn_of_cuts(cuts)
        episodes = [episode for own in played for episode in own]
        if not np.isfinite([episode.score for episode in episodes]).all():
            raise InputError(
                "the environment gave a reward that is not finite, so there is no score"
            )
        return episodes

    def _play(
        self,
        weights: Tree,
        memory: Tree,
        key: Key,
        played: list[list[Episode]],
        spectator: Spectator | None,
    ) -> int:
        """Plays each environment until it has its share or is cut, and counts the cuts."""
        counts, carry = np.array(list(map(len, played))), self._start(memory, key)
        env_state, cut = carry[0], np.zeros(len(counts), bool)
        try:
            while (wanted := (counts < self.shares) & ~cut).any():
                with original_errors():
                    carry, ended = self._play_step(weights, carry)
                    finished, score, length = jax.device_get(ended)
                env_state = carry[0]
                if spectator:
                    spectator(env_state, counts)
                cut |= wanted & ~finished & (length >= self.max_steps)
                for i in np.flatnonzero(wanted & (finished | cut)):
                    played[i].append(Episode(float(score[i]), int(length[i])))
                    counts[i] += 1
                    if not self._shown:  # One game can outlast the rest by hours of play.
                        retire(env_state, (counts == self.shares) | cut)
        finally:
            self.env.close(env_state)
        return int(cut.sum())

    def _warn_of_cuts(self, count: Any) -> None:
        if count:
            warnings.warn(
                f"{count} of {self.shares.sum()} episodes were cut at eval_max_steps = "
                f"{self.max_steps:,}, and count with their score so far",
                stacklevel=2,
            )

    def traced_scores(self, weights: Tree, memory: Tree, key: Key) -> jax.Array:
        """The scores of `run`, for `jit` and `vmap`. An environment's are NaN after a cut."""
        kept = np.arange(self.shares.max()) < self.shares[:, None]

        def wanted(counts: jax.Array, cut: jax.Array) -> jax.Array:
            return (counts < self.shares) & ~cut

        def play_step(carries: Tree) -> Tree:
            carry, counts, cut, scores = carries
            carry, (finished, score, length) = self._play_step(weights, carry)
            ends = wanted(counts, cut) & (finished | (length >= self.max_steps))
            place = ends[:, None] & (counts[:, None] == np.arange(kept.shape[1]))
            return (
                carry,
                counts + ends,
                cut | (ends & ~finished),
                jnp.where(place, score[:, None], scores),
            )

        start, counts = (
            self._start(memory, spread_key(key, weights)),
            jnp.zeros(len(kept), jnp.int32),
        )
        carry, _, cut, scores = jax.lax.while_loop(
            lambda carries: _anywhere(wanted(*carries[1:3]).any()),
            play_step,
            (start, counts, counts > 0, jnp.full(kept.shape, jnp.nan, jnp.float32)),
        )
        self.env.close(carry[0])
        jax.debug.callback(self._warn_of_cuts, cut.sum())
        return scores[kept]


@jax.custom_batching.custom_vmap
def _anywhere(flag: jax.Array) -> jax.Array:
    """Under vmap, whether it holds for any. Emulators that were reset together step together."""
    return flag


_anywhere.def_vmap(lambda size, batched, flags: (_anywhere(flags.any()), False))


class Evaluator(Series):
    """A series for the policies of one config."""

    def __init__(
        self, config: Config, agent: Agent, episodes: int, greedy: bool = False, shown: bool = False
    ) -> None:
        def act(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> Tree:
            return act_with(agent, weights, memory, timestep, key, greedy)

        def make_env(games: int) -> Env:
            settings = config.env.for_evaluation()
            unseen = config.replace({"env": settings if shown else settings.unshown()})
            return build_env(unseen.replace({"env.num_envs": games * build_env(config).players}))

        super().__init__(make_env, act, episodes, config.eval_max_steps, shown)

    def play(self, policy: Policy, key: Key, spectator: Spectator | None = None) -> list[Episode]:
        return self.run(policy.weights, policy.init_memory(self.env.num_envs), key, spectator)


def evaluate(
    policy: Policy,
    episodes: int = 10,
    key: Key | None = None,
    greedy: bool = False,
    max_steps: int | None = None,
) -> np.ndarray | jax.Array:
    """The returns of that many whole episodes; on Atari, the raw scores of whole games.

    It works under `jit` and `vmap`. For the policy of vmapped states it gives a row for each, and
    all of them play from the same starts.

    An episode is cut, with a warning, at `max_steps` or else the config's `eval_max_steps`. Under
    `jit` or `vmap`, any episodes that should have followed it in its environment are NaN.
    """
    config = policy.config.replace({"eval_max_steps": max_steps or policy.config.eval_max_steps})
    evaluator = Evaluator(config, policy.agent, episodes, greedy)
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
