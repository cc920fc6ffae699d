"""Keeping score: whole games and raw rewards, whatever the learner is shown."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import Env, Metrics, Rollout, Tally, TimeStep

WIN_RATE = "win_rate/"


class Episodes(NamedTuple):
    """Where `finished` is true, the score and length of the episode that ended there."""

    finished: jax.Array
    score: jax.Array
    length: jax.Array
    figures: dict[str, jax.Array] | None = None  # To be averaged. NaN where they do not apply.


def new_tally(num_envs: int) -> Tally:
    return Tally(jnp.zeros(num_envs, jnp.float32), jnp.zeros(num_envs, jnp.int32))


def keep_score(tally: Tally, timestep: TimeStep) -> tuple[Tally, Episodes]:
    reward = timestep.info.get("raw_reward", timestep.reward)
    finished = timestep.info.get("game_over", timestep.last)
    # A `first` within a game, as after a lost life, may still bring points.
    score = tally.score + jnp.where(timestep.first & (tally.length == 0), 0, reward)
    length = tally.length + ~timestep.first
    tally = Tally(jnp.where(finished, 0, score), jnp.where(finished, 0, length))
    return tally, Episodes(finished, score, length)


def by_game(episodes: Episodes, players: int) -> Episodes:
    """A game of several players is one episode, in its first row, with the mean of their scores."""
    if players == 1:
        return episodes
    shape = episodes.score.shape
    score = episodes.score.reshape(-1, players).mean(1).repeat(players).reshape(shape)
    leads = jnp.arange(shape[-1]) % players == 0
    return episodes._replace(finished=episodes.finished & leads, score=score)


def with_figures(episodes: Episodes, info: dict[str, jax.Array], env: Env) -> Episodes:
    """Adds the wins against each opponent, and each player's return."""

    def only(rows: jax.Array, value: jax.Array) -> jax.Array:
        return jnp.where(episodes.finished & rows, value, jnp.nan)

    figures = {
        WIN_RATE + name: only(info["opponent"] == index, episodes.score > 0)
        for index, name in enumerate(env.opponents)
    }
    player = jnp.arange(env.num_envs) % env.players
    for index in range(env.players if env.players > 1 else 0):
        figures[f"return/player_{index}"] = only(player == index, episodes.score)
    return episodes._replace(figures=figures)


def score_rollout(tally: Tally, rollout: Rollout, env: Env) -> tuple[Tally, Episodes]:
    new = jax.tree.map(lambda x: x[1:], rollout.timesteps._replace(obs=None))
    # A GPU launches each turn of a loop on its own.
    tally, episodes = jax.lax.scan(keep_score, tally, new, unroll=1 if on_cpu() else 32)
    return tally, by_game(with_figures(episodes, new.info, env), env.players)


def episode_metrics(episodes: Episodes) -> Metrics:
    """Means over the episodes that ended; NaN where none did."""
    return jax.tree.map(jnp.nanmean, episodes.figures) | {
        "episode_return": jnp.mean(episodes.score, where=episodes.finished),
        "episode_length": jnp.mean(episodes.length, where=episodes.finished),
    }
