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


class Settings(OnPolicySettings):
    learning_rate: NonNegative = 7e-4
    rollout_length: Size = 5


def make(config: Config, env: Env, *additions: Any) -> Agent:
    learner = Learner(config, env, RMSPROP, policy_gradient_loss, *additions)

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        # With lambda = 1 the targets are n-step returns.
        state, batch = learner.prepare(state, rollout, gae_lambda=1.0)
        return learner.descend(state, as_columns(batch), step)

    return learner.agent(update)
