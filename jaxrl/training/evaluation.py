"""Whole episodes of a fixed policy."""

import numbers
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.fusion import anywhere
from jaxrl.core.keys import usual_key
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Position, TimeStep, Tree
from jaxrl.envs import build_env
from jaxrl.envs.host.bridge import retire
from jaxrl.envs.host.callback import original_errors
from jaxrl.training.episodes import by_game, keep_score, new_tally
from jaxrl.training.loop import spread_key

MAX_ENVS = 16
CHUNK_STEPS = 64  # In one call of the compiled program.
ENDLESS = 108_001  # No Atari game lasts this long.


class Episode(NamedTuple):
    score: float
    length: int


# Sees the environments' state now and then, and how many episodes each has finished.
Spectator = Callable[[Tree, np.ndarray], None]
# (weights, memory, timestep, key) -> (action, memory, any outputs that the action came from)
Act = Callable[[Tree, Tree, TimeStep, Key], tuple[jax.Array, Tree, Tree]]


class Scores(NamedTuple):
    """A row for each game that is played at once, with room for its share of the episodes."""

    score: jax.Array
    length: jax.Array
    episodes: jax.Array
    cut: jax.Array  # Its last episode reached the limit, so it can play no more.
    spoilt: jax.Array  # It has met a number that is not finite.


class Series:
    """Compiles once, and then plays a number of whole episodes with any weights.

    `make_env` takes a number of games, each of which has a row for each of its players. If they are
    `shown`, a spectator sees every step. If not, emulators stop once they have played their share.
    """

    def __init__(
        self,
        make_env: Callable[[int], Env],
        act: Act,
        episodes: int,
        max_steps: int | None,
        shown: bool = False,
    ) -> None:
        if not isinstance(episodes, numbers.Integral) or episodes < 1:
            raise InputError(f"episodes should be a whole number of at least 1, not {episodes!r}")
        self._act: Act = act
        self._max_steps: int | None = max_steps
        self._shown: bool = shown
        rounds = -(-episodes // MAX_ENVS)
        games = -(-episodes // rounds)
        # Keeping the first episodes to finish would favour short ones, so each has a fixed share.
        self.shares: np.ndarray = np.bincount(np.arange(episodes) % games)
        self._kept: np.ndarray = np.arange(rounds) < self.shares[:, None]
        self.env: Env = make_env(games)
        self._play_chunk: Callable[..., Tree] = jax.jit(self._chunk)

    def _start(self, memory: Tree, key: Key) -> tuple[Position, Key]:
        reset_key, act_key = jax.random.split(usual_key(key))
        return Position(*self.env.reset(reset_key), memory, new_tally(self.env.num_envs)), act_key

    def _no_scores(self) -> Scores:
        room, no = self._kept.shape, jnp.zeros(len(self.shares), bool)
        blank = jnp.full(room, jnp.nan, jnp.float32)
        return Scores(blank, jnp.zeros(room, jnp.int32), no.astype(jnp.int32), no, no)

    def _playing(self, scores: Scores) -> jax.Array:
        return (scores.episodes < self.shares) & ~scores.cut & ~scores.spoilt

    def _step(self, weights: Tree, position: Position, key: Key, scores: Scores) -> Tree:
        key, act_key = jax.random.split(key)
        playing, players = self._playing(scores), self.env.players
        action, memory, outputs = self._act(weights, position.memory, position.timestep, act_key)
        # One game can outlast the rest by hours of play.
        env = position.env if self._shown else retire(position.env, ~playing.repeat(players))
        env, timestep = self.env.step(env, action)
        tally, ended = keep_score(position.tally, timestep)
        over, score, length = (x[::players] for x in by_game(ended, players)[:3])

        ends = playing & (over | (length >= (self._max_steps or ENDLESS)))
        place = ends[:, None] & (scores.episodes[:, None] == np.arange(self._kept.shape[1]))
        seen = position.timestep.obs, timestep.obs, action, score
        # A network may rule an action out by a value of minus infinity.
        faults = _any(lambda x: ~jnp.isfinite(x), seen, playing) | _any(jnp.isnan, outputs, playing)
        scores = Scores(
            jnp.where(place, score[:, None].astype(jnp.float32), scores.score),
            jnp.where(place, length[:, None], scores.length),
            scores.episodes + ends,
            scores.cut | (ends & ~over),
            scores.spoilt | faults,
        )
        return Position(env, timestep, memory, tally), key, scores

    def _chunk(self, weights: Tree, *carry: Tree) -> Tree:
        length = 1 if self._shown else CHUNK_STEPS
        return jax.lax.fori_loop(0, length, lambda _, carry: self._step(weights, *carry), carry)

    def run(
        self, weights: Tree, memory: Tree, key: Key, spectator: Spectator | None
    ) -> list[Episode]:
        """The episodes in the order of their environments."""
        scores, cuts = self._no_scores(), 0
        # An environment cannot be reset alone, so what is left after a cut takes a new batch.
        while self._playing(scores).any():
            start = self._start(memory, jax.random.fold_in(key, cuts) if cuts else key)
            scores = self._play(weights, *start, scores, spectator)
            self._check(scores)
            cuts, scores = cuts + int(scores.cut.sum()), scores._replace(cut=scores.spoilt)
        self._warn_of_cuts(cuts)
        return list(map(Episode, *(x[self._kept].tolist() for x in scores[:2])))

    def _play(
        self,
        weights: Tree,
        position: Position,
        key: Key,
        scores: Scores,
        spectator: Spectator | None,
    ) -> Scores:
        """Plays each environment until it has its share or is cut."""
        try:
            while self._playing(scores).any() and not scores.spoilt.any():
                before = scores.episodes
                with original_errors():
                    position, key, scores = self._play_chunk(weights, position, key, scores)
                    scores = jax.device_get(scores)
                if spectator:
                    spectator(position.env, np.asarray(before))
        finally:
            self.env.close(position.env)
        return scores

    def _check(self, scores: Scores) -> None:
        if scores.spoilt.any():
            raise InputError(
                "an observation, a reward or an output of the policy is not finite, "
                "so there is no score"
            )
        if scores.cut.any() and not self._max_steps:
            raise InputError(
                f"an episode has not ended in {ENDLESS - 1:,} steps, so there is no score; to cut "
                "episodes short and count their scores so far, set eval_max_steps or --max-steps"
            )

    def _warn_of_cuts(self, count: Any) -> None:
        if count and self._max_steps:
            warnings.warn(
                f"{count} of {self.shares.sum()} episodes were cut at eval_max_steps = "
                f"{self._max_steps:,}, and count with their score so far",
                stacklevel=2,
            )

    def traced_scores(self, weights: Tree, memory: Tree, key: Key) -> jax.Array:
        """The scores of `run`, for `jit` and `vmap`. Those that it could not play are NaN."""
        position, _, scores = jax.lax.while_loop(
            lambda carry: anywhere(self._playing(carry[2]).any()),
            lambda carry: self._chunk(weights, *carry),
            (*self._start(memory, spread_key(key, weights)), self._no_scores()),
        )
        self.env.close(position.env)
        jax.debug.callback(self._warn_of_cuts, scores.cut.sum())
        unscored = scores.spoilt | (scores.cut & (not self._max_steps))
        return jnp.where(unscored[:, None], jnp.nan, scores.score)[self._kept]


def _floats(tree: Tree) -> list[jax.Array]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]


def _any(test: Callable[[jax.Array], jax.Array], tree: Tree, games: jax.Array) -> jax.Array:
    """Whether it holds for any float of each of those games. Leaves lead with the games' rows."""
    found = [
        test(x).reshape(len(games), -1).any(1)
        for x in _floats(tree)
        if x.shape and not len(x) % len(games)
    ]
    return games & jnp.stack([jnp.zeros_like(games), *found]).any(0)


def act_with(
    agent: Agent, weights: Tree, memory: Tree, timestep: TimeStep, key: Key, greedy: bool
) -> tuple[jax.Array, Tree, Tree]:
    """`Agent.act` as a function of a policy's `weights`."""
    (params, step), explore = weights, Explore.GREEDY if greedy else Explore.EVALUATION
    return agent.act(params, memory, timestep, key, step, explore)


class Evaluator(Series):
    """A series for the policies of one config."""

    def __init__(
        self, config: Config, agent: Agent, episodes: int, greedy: bool = False, shown: bool = False
    ) -> None:
        def act(weights: Tree, memory: Tree, timestep: TimeStep, key: Key) -> Tree:
            action, after, outputs = act_with(agent, weights, memory, timestep, key, greedy)
            if agent.predict and not _floats(outputs):  # On a CPU it costs a second pass.
                outputs = agent.predict(weights[0], memory, timestep)
            return action, after, outputs

        def make_env(games: int) -> Env:
            settings = config.env.for_evaluation()
            unseen = config.replace({"env": settings if shown else settings.unshown()})
            return build_env(unseen.replace({"env.num_envs": games * build_env(config).players}))

        super().__init__(make_env, act, episodes, config.eval_max_steps, shown)
        self._agent = agent

    def play(self, weights: Tree, key: Key, spectator: Spectator | None = None) -> list[Episode]:
        return self.run(weights, self._agent.init_memory(self.env.num_envs), key, spectator)
