"""Reward normalisation around any agent (Engstrom et al. 2020)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.common.wrappers import Wrapped, map_rollout
from jaxrl.core.moments import empty_moments, merge, moments
from jaxrl.core.types import Agent, Key, Metrics, Rollout, Scalar, Tree

LIMIT = 10.0


def first_scale(num_envs: int) -> dict[str, Tree]:
    """The state that `scaled_rewards` begins with."""
    return {"seen": empty_moments(), "running_return": jnp.zeros(num_envs)}


def scaled_rewards(
    state: dict[str, Tree], reward: jax.Array, goes_on: jax.Array, gamma: Scalar
) -> tuple[dict[str, Tree], jax.Array]:
    """The next state, and [T, B] rewards over the running deviation of their discounted sum.

    Where `goes_on` is false, the sum starts again and the reward does not count.
    """

    def accumulate(total: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        total = jnp.where(row[1], gamma * total + row[0], 0)
        return total, total

    running, sums = jax.lax.scan(accumulate, state["running_return"], (reward, goes_on))
    seen = merge(state["seen"], moments(sums, goes_on))
    reward = jnp.clip(reward * jax.lax.rsqrt(seen.variance + 1e-8), -LIMIT, LIMIT)
    return {"seen": seen, "running_return": running}, reward


def scale_rewards(agent: Agent, num_envs: int, gamma: Scalar) -> Agent:
    def change(state: Tree, rollout: Rollout, key: Key, step: Any) -> tuple[Tree, Rollout, Metrics]:
        timesteps = rollout.timesteps
        state, reward = scaled_rewards(state, timesteps.reward[1:], rollout.valid, gamma)
        reward = jnp.pad(reward, [(1, 0), (0, 0)])
        return state, rollout._replace(timesteps=timesteps._replace(reward=reward)), {}

    def policy(state: Wrapped) -> Tree:
        # The statistics give the critic's values their unit, so they stay with the weights.
        return {"inner": agent.policy(state.inner), "rewards_seen": state.seen}

    def act(policy: Tree, *arguments: Any) -> tuple[jax.Array, Tree, Tree]:
        return agent.act(policy["inner"], *arguments)

    def predict(policy: Tree, *arguments: Any) -> dict[str, jax.Array]:
        return agent.predict(policy["inner"], *arguments) if agent.predict else {}

    scaled = map_rollout(agent, change, lambda key: first_scale(num_envs))
    return scaled._replace(policy=policy, act=act, predict=predict)
