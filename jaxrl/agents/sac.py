"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.actor_critics import (
    ActorCritics,
    ActorCriticsSettings,
    ActorCriticsState,
    make_actor_critics,
)
from jaxrl.agents.common.objectives import Changes
from jaxrl.agents.common.off_policy import Algorithm, Minibatch, make_off_policy
from jaxrl.agents.common.optimizers import make_optimizer
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, TimeStep, Tree
from jaxrl.core.values import OptionalNonNegative, Positive, Real
from jaxrl.networks.distributions import Gaussian
from jaxrl.networks.model import check_actions

CLIPPED_LOG_STD, SQUASHED_LOG_STD = (-20, 2), (-5, 2)


class SACSettings(ActorCriticsSettings):
    initial_temperature: Positive = 1.0
    """The first weight of the entropy."""
    entropy_per_action: Real = -1.0
    """The target entropy, for each dimension of an action."""
    temperature_learning_rate: OptionalNonNegative = None
    """The temperature's own rate; learning_rate, if unset."""
    squash_log_std: bool = False
    """A tanh holds the log deviation within (-5, 2). Otherwise it is clipped to (-20, 2)."""


def sac(settings: SACSettings, parts: ActorCritics) -> Algorithm:
    def init(key: Key) -> ActorCriticsState:
        return parts.init(key, ("critics",), log_temperature=jnp.log(settings.initial_temperature))

    def gaussian(actor: Tree, obs: Tree) -> Gaussian:
        mean, log_std = jnp.split(parts.actor.apply(actor, obs), 2, -1)
        if not settings.squash_log_std:
            return Gaussian(mean, jnp.clip(log_std, *CLIPPED_LOG_STD))
        low, high = SQUASHED_LOG_STD
        return Gaussian(mean, low + (high - low) * (jnp.tanh(log_std) + 1) / 2)

    def sample(
        actor: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree]:
        policy = gaussian(actor, timestep.obs)
        return jnp.tanh(policy.sample(key) if explore == Explore.TRAINING else policy.mean), memory

    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        batch, (next_key, actor_key) = minibatch.transitions, jax.random.split(minibatch.key)
        temperature = jnp.exp(state.params["log_temperature"])
        next_action, log_prob = gaussian(state.params["actor"], batch.next_obs).squashed(next_key)
        state, metrics, error = parts.fit_critics(
            state, minibatch, next_action, bonus=-temperature * log_prob
        )

        def actor_loss(actor: Tree) -> tuple[jax.Array, jax.Array]:
            action, log_prob = gaussian(actor, batch.obs).squashed(actor_key)
            q = parts.critics.apply(state.params["critics"], batch.obs, action).min(0)
            return losses.soft_actor_loss(q, log_prob, temperature).mean(), -log_prob.mean()

        state, loss, entropy = parts.gradient_step(state, "actor", actor_loss, minibatch, batch.obs)

        def temperature_loss(log_temperature: jax.Array) -> tuple[jax.Array, None]:
            target = settings.entropy_per_action * parts.action_size
            return losses.temperature_loss(log_temperature, entropy, target), None

        state, _, _ = parts.gradient_step(state, "log_temperature", temperature_loss, minibatch)
        metrics |= {"actor_loss": loss, "entropy": entropy, "temperature": temperature}
        return parts.move_targets(state, minibatch), metrics, error

    return Algorithm(init, parts.policy, sample, parts.predict, parts.observe, learn, "mean")


def make(config: Config[SACSettings], env: Env, changes: Changes) -> Agent:
    check_actions(config, env, discrete=False)
    parts = make_actor_critics(config, env, changes, critics=2, outputs_per_action=2)
    adam = make_optimizer(
        config, lambda: [optax.scale_by_adam()], lambda: config.agent.temperature_learning_rate
    )
    parts = replace(parts, optimizers=parts.optimizers | {"log_temperature": adam})
    return make_off_policy(config, env, parts.objective).agent(sac(config.agent, parts))
