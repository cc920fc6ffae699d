"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from functools import partial

import jax
import optax

from jaxrl.agents.common.minibatches import whole
from jaxrl.agents.common.objectives import Changes
from jaxrl.agents.common.on_policy import OnPolicyState
from jaxrl.agents.common.policy_gradients import (
    ActorCritic,
    PolicyGradientSettings,
    actor_critic_loss,
    make_actor_critic_parts,
)
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics, Rollout
from jaxrl.core.values import NonNegative, Size

# TensorFlow's form, behind the published scores: its first steps are far smaller than PyTorch's.
RMSPROP = optax.scale_by_rms(decay=0.99, eps=1e-5, initial_scale=1.0, eps_in_sqrt=True)


class A2CSettings(PolicyGradientSettings):
    learning_rate: NonNegative = 7e-4
    rollout_length: Size = 5


def a2c(settings: A2CSettings, parts: ActorCritic) -> Agent:
    def update(
        state: OnPolicyState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        # With lambda = 1 the targets are n-step returns.
        state, batch = parts.with_advantages(state, rollout, settings.gamma, gae_lambda=1.0)
        return parts.gradient_step(state, whole(batch), key, step)

    return parts.agent(update)


def make(config: Config[A2CSettings], env: Env, changes: Changes) -> Agent:
    loss = partial(actor_critic_loss, config.agent)
    parts = make_actor_critic_parts(config, env, changes, RMSPROP, loss, one_step=True)
    return a2c(config.agent, parts)
