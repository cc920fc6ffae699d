"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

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
from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.off_policy import Algorithm, make_off_policy
from jaxrl.agents.common.optimizers import Optimizer, make_optimizer
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, TimeStep, Tree
from jaxrl.core.values import OptionalNonNegative, Positive, Real
from jaxrl.networks.distributions import Gaussian
from jaxrl.networks.network import check_actions
from jaxrl.replay.buffer import Transitions

CLIPPED_LOG_STD, SQUASHED_LOG_STD = (-20, 2), (-5, 2)
TEMPERATURE = "log_temperature"


class SACSettings(ActorCriticsSettings):
    initial_temperature: Positive = 1.0
    """The first weight of the entropy."""
    entropy_per_action: Real = -1.0
    """The target entropy, for each dimension of an action."""
    temperature_learning_rate: OptionalNonNegative = None
    """The temperature's own rate; learning_rate, if unset."""
    squash_log_std: bool = False
    """A tanh holds the log deviation within (-5, 2). Otherwise it is clipped to (-20, 2)."""


def sac(settings: SACSettings, nets: ActorCritics, adam: Optimizer) -> Algorithm:
    def with_temperature(state: ActorCriticsState, log: jax.Array, moments: Tree) -> Tree:
        params, optimizers = {TEMPERATURE: log}, {TEMPERATURE: moments}
        return state._replace(
            params=state.params | params, optimizers=state.optimizers | optimizers
        )

    def init(key: Key) -> ActorCriticsState:
        log = jnp.log(settings.initial_temperature)
        return with_temperature(nets.init(key, ("critics",)), log, adam.init(log))

    def gaussian(outputs: jax.Array) -> Gaussian:
        mean, log_std = jnp.split(outputs, 2, -1)
        if not settings.squash_log_std:
            return Gaussian(mean, jnp.clip(log_std, *CLIPPED_LOG_STD))
        low, high = SQUASHED_LOG_STD
        return Gaussian(mean, low + (high - low) * (jnp.tanh(log_std) + 1) / 2)

    def sample(
        actor: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, None]:
        policy = gaussian(nets.outputs(actor, timestep.obs))
        drawn = policy.sample(key) if explore == Explore.TRAINING else policy.mean
        return jnp.tanh(drawn), memory, None

    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        log, moments = state.params[TEMPERATURE], state.optimizers[TEMPERATURE]
        temperature = jnp.exp(log)

        def next_action(obs: Tree, key: Key) -> tuple[jax.Array, jax.Array]:
            action, log_prob = gaussian(nets.outputs(state.params["actor"], obs)).squashed(key)
            return action, -temperature * log_prob

        state, metrics, error = nets.fit_critics(state, minibatch, next_action)

        def actor_loss(learner: Learner, batch: Transitions) -> Metrics:
            action, log_prob = gaussian(learner.online(batch.obs)).squashed(learner.key)
            q = nets.values(state, batch.obs, action).min(0)
            return {"loss": losses.soft_actor_loss(q, log_prob, temperature), "entropy": -log_prob}

        state, means = nets.improve_actor(state, minibatch, actor_loss)
        entropy, target = means["entropy"], settings.entropy_per_action * nets.action_size
        loss, slope = jax.value_and_grad(losses.temperature_loss)(log, entropy, target)
        state = with_temperature(state, *adam.step(log, moments, slope, minibatch.step, loss))
        metrics |= {"actor_loss": means["loss"], "entropy": entropy, "temperature": temperature}
        return nets.move_targets(state, minibatch), metrics, error

    return Algorithm(init, nets.policy, sample, nets.predict, nets.observe, learn, "mean")


def make(config: Config[SACSettings], env: Env, parts: Parts) -> Agent:
    check_actions(config, env, discrete=False)
    nets = make_actor_critics(config, env, parts, critics=2, outputs_per_action=2)
    adam = make_optimizer(
        config, lambda: [optax.scale_by_adam()], lambda: config.agent.temperature_learning_rate
    )
    return make_off_policy(config, env, parts).agent(sac(config.agent, nets, adam))
