"""Proximal policy optimisation (Schulman et al. 2017)."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.minibatches import Batch, check_minibatches
from jaxrl.agents.common.objectives import Changes, Learner
from jaxrl.agents.common.on_policy import EpochSettings, OnPolicyState, run_epochs
from jaxrl.agents.common.policy_gradients import (
    ActorCritic,
    PolicyGradientSettings,
    make_actor_critic_parts,
    total_loss,
)
from jaxrl.core.moments import standardize
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics, Rollout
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


def ppo(settings: PPOSettings, parts: ActorCritic) -> Agent:
    def update(
        state: OnPolicyState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        def gradient_step(
            state: OnPolicyState, minibatch: Batch, key: Key
        ) -> tuple[OnPolicyState, Metrics]:
            advantage = standardize(minibatch.advantage, minibatch.valid)
            return parts.gradient_step(state, minibatch._replace(advantage=advantage), key, step)

        state, batch = parts.with_advantages(state, rollout, settings.gamma, settings.gae_lambda)
        return run_epochs(settings, gradient_step, state, batch, key)

    return parts.agent(update)


def make(config: Config[PPOSettings], env: Env, changes: Changes) -> Agent:
    check_minibatches(config, config.agent.num_minibatches)
    adam, loss = optax.scale_by_adam(eps=1e-5), partial(ppo_loss, config.agent)
    return ppo(config.agent, make_actor_critic_parts(config, env, changes, adam, loss))
