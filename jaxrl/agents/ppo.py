"""Proximal policy optimisation (Schulman et al. 2017)."""

from functools import partial

import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.minibatches import Batch, check_minibatches
from jaxrl.agents.common.on_policy import EpochSettings
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.policy_gradients import PolicyGradientSettings, actor_critic, total_loss
from jaxrl.core.moments import standardize
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics
from jaxrl.core.values import Fraction, Positive


class PPOSettings(PolicyGradientSettings, EpochSettings):
    """The [agent] table of `ppo`."""

    gae_lambda: Fraction = 0.95
    """How far advantages look ahead: 0 is one step, and 1 the whole return."""
    clip: Positive = 0.2
    """How far from 1 the objective lets the ratio of probabilities go."""
    clip_value: bool = False
    """Whether values are held within that distance of the old ones too."""


def ppo_loss(settings: PPOSettings, learner: Learner, batch: Batch) -> Metrics:
    """The loss of `ppo`."""
    outputs = learner.online(batch.obs)
    log_ratio = jnp.where(batch.valid, outputs["policy"].log_prob(batch.action) - batch.log_prob, 0)
    ratio, value = jnp.exp(log_ratio), outputs["value"]
    policy_loss = losses.clipped_surrogate_loss(ratio, batch.advantage, settings.clip)
    if settings.clip_value:
        value_loss = losses.clipped_value_loss(value, batch.value, batch.target, settings.clip)
    else:
        value_loss = losses.value_loss(value, batch.target)
    return total_loss(settings, outputs, policy_loss, value_loss) | {
        "kl": losses.kl_estimate(log_ratio),
        "clip_fraction": jnp.abs(ratio - 1) > settings.clip,
    }


def _standardized(batch: Batch, key: Key) -> Batch:
    return batch._replace(advantage=standardize(batch.advantage, batch.valid))


def make(config: Config[PPOSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    check_minibatches(config, settings.num_minibatches)
    parts = parts.or_else(loss=partial(ppo_loss, settings)).transforming_first(_standardized)
    ppo = actor_critic(config, env, parts, lambda: [optax.scale_by_adam(eps=1e-5)])
    return ppo.agent(partial(ppo.learn_in_epochs, settings), settings.gamma, settings.gae_lambda)
