"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from functools import partial

import optax

from jaxrl.agents.common.parts import Parts
from jaxrl.agents.common.policy_gradients import (
    PolicyGradientSettings,
    actor_critic,
    actor_critic_loss,
)
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env
from jaxrl.core.values import NonNegative, Size

# TensorFlow's form, behind the published scores: its first steps are far smaller than PyTorch's.
RMSPROP = optax.scale_by_rms(decay=0.99, eps=1e-5, initial_scale=1.0, eps_in_sqrt=True)


class A2CSettings(PolicyGradientSettings):
    learning_rate: NonNegative = 7e-4
    rollout_length: Size = 5


def make(config: Config[A2CSettings], env: Env, parts: Parts) -> Agent:
    parts = parts.or_else(loss=partial(actor_critic_loss, config.agent))
    a2c = actor_critic(config, env, parts, lambda: [RMSPROP], one_step=True)
    # With a lambda of 1 the targets are n-step returns.
    return a2c.agent(a2c.learn_once, config.agent.gamma, 1.0)
