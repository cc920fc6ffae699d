"""Reward normalisation around any agent (Engstrom et al. 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.moments import Moments, empty_moments, merge, moments
from jaxrl.core.types import Agent, Key, Metrics, Rollout, Scalar, Tree, weights

LIMIT = 10.0


class RewardScalingState(NamedTuple):
    inner: Tree
    seen: Moments
    running_return: jax.Array

    @property
    def params(self) -> Tree:
        return weights(self.inner)


def scale_rewards(agent: Agent, num_envs: int, gamma: Scalar) -> Agent:
    """Has the agent learn from rewards over the running deviation of their discounted sum."""

    def init(key: Key) -> RewardScalingState:
        return RewardScalingState(agent.init(key), empty_moments(), jnp.zeros(num_envs))

    def policy(state: RewardScalingState) -> Tree:
        # The statistics give the critic's values their unit, so they stay with the weights.
        return {"inner": agent.policy(state.inner), "rewards_seen": state.seen}

    def act(policy: Tree, *arguments: Any) -> tuple[jax.Array, Tree, Tree]:
        return agent.act(policy["inner"], *arguments)

    def predict(policy: Tree, *arguments: Any) -> dict[str, jax.Array]:
        return agent.predict(policy["inner"], *arguments) if agent.predict else {}

    def accumulate(total: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, valid = row
        total = jnp.where(valid, gamma * total + reward, 0)
        return total, total

    def update(
        state: RewardScalingState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[RewardScalingState, Metrics]:
        reward = rollout.timesteps.reward
        running, sums = jax.lax.scan(accumulate, state.running_return, (reward[1:], rollout.valid))
        seen = merge(state.seen, moments(sums, rollout.valid))
        reward = jnp.clip(reward * jax.lax.rsqrt(seen.variance + 1e-8), -LIMIT, LIMIT)
        rollout = rollout._replace(timesteps=rollout.timesteps._replace(reward=reward))
        inner, metrics = agent.update(state.inner, rollout, key, step)
        return RewardScalingState(inner, seen, running), metrics

    return agent._replace(init=init, policy=policy, act=act, update=update, predict=predict)
