"""Keeping score: whole games and raw rewards, whatever the learner is shown."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.types import Tally, TimeStep


class Episodes(NamedTuple):
    """Where `finished` is true, the score and length of the episode that ended there."""

    finished: jax.Array
    score: jax.Array
    length: jax.Array


def new_tally(num_envs: int) -> Tally:
    return Tally(jnp.zeros(num_envs, jnp.float32), jnp.zeros(num_envs, jnp.int32))


def keep_score(tally: Tally, timestep: TimeStep) -> tuple[Tally, Episodes]:
    reward = timestep.info.get("raw_reward", timestep.reward)
    finished = timestep.info.get("game_over", timestep.last)
    score = tally.score + jnp.where(timestep.first, 0, reward)
    length = tally.length + ~timestep.first
    tally = Tally(jnp.where(finished, 0, score), jnp.where(finished, 0, length))
    return tally, Episodes(finished, score, length)
