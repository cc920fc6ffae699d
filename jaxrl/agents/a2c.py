"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from typing import Any

import jax
import optax

from jaxrl.agents.batch import as_columns
from jaxrl.agents.on_policy import Learner, OnPolicySettings, State, policy_gradient_loss
from jaxrl.settings import Config, NonNegative, Size
from jaxrl.types import Agent, Env, Key, Metrics, Rollout

# TensorFlow's form, behind the published scores: its first steps are far smaller than PyTorch's.
RMSPROP = optax.scale_by_rms(decay=0.99, eps=1e-5, initial_scale=1.0, eps_in_sqrt=True)
MOST_RECORDED_ROWS = 512


class Settings(OnPolicySettings):
    learning_rate: NonNegative = 7e-4
    rollout_length: Size = 5


def make(config: Config, env: Env, *additions: Any) -> Agent:
    # A plug-in, which passes additions, may change the weights or the rollout after acting.
    reuse = not additions and _can_reuse_acting(config)
    learner = Learner(config, env, RMSPROP, policy_gradient_loss, *additions, reuse_acting=reuse)

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        # With lambda = 1 the targets are n-step returns.
        state, batch = learner.prepare(state, rollout, gae_lambda=1.0)
        return learner.descend(state, as_columns(batch), step)

    return learner.agent(update)


def _can_reuse_acting(config: Config) -> bool:
    """Whether the gradient is of the very function that acted, and its layers are cheap to keep."""
    changed = config.lag or config.network.normalize_observations
    return not changed and config.shards == 1 and config.steps_per_update <= MOST_RECORDED_ROWS
