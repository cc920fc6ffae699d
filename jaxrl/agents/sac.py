"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from typing import cast

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critics import ActorCritics, ActorCriticsSettings, State
from jaxrl.agents.off_policy import Algorithm, Lesson, with_replay
from jaxrl.networks.distributions import Gaussian
from jaxrl.networks.model import check_actions
from jaxrl.settings import Config, Positive, Real
from jaxrl.types import Agent, Env, Explore, Key, Metrics, TimeStep, Tree

LOG_STD_RANGE = (-20, 2)


class Settings(ActorCriticsSettings):
    initial_temperature: Positive = 1.0
    entropy_per_action: Real = -1.0


def make(config: Config, env: Env) -> Agent:
    check_actions(config, env, discrete=False)
    settings = cast(Settings, config.agent)
    parts = ActorCritics(config, env, critics=2, outputs_per_action=2)

    def init(key: Key) -> State:
        return parts.init(key, ("critics",), log_temperature=jnp.log(settings.initial_temperature))

    def gaussian(actor: Tree, obs: Tree) -> Gaussian:
        mean, log_std = jnp.split(parts.actor.apply(actor, obs), 2, -1)
        return Gaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def sample(
        actor: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree]:
        policy = gaussian(actor, timestep.obs)
        return jnp.tanh(policy.sample(key) if explore == Explore.TRAINING else policy.mean), memory

    def learn(state: State, lesson: Lesson) -> tuple[State, Metrics, jax.Array]:
        batch, (next_key, actor_key) = lesson.batch, jax.random.split(lesson.key)
        temperature = jnp.exp(state.params["log_temperature"])
        next_action, log_prob = gaussian(state.params["actor"], batch.next_obs).squashed(next_key)
        state, metrics, error = parts.fit_critics(
            state, lesson, next_action, bonus=-temperature * log_prob
        )

        def actor_loss(actor: Tree) -> tuple[jax.Array, jax.Array]:
            action, log_prob = gaussian(actor, batch.obs).squashed(actor_key)
            q = parts.critics.apply(state.params["critics"], batch.obs, action).min(0)
            return (temperature * log_prob - q).mean(), -log_prob.mean()

        state, loss, entropy = parts.descend(state, "actor", actor_loss, lesson)
        excess = entropy - settings.entropy_per_action * parts.action_size
        state, _, _ = parts.descend(state, "log_temperature", lambda x: (x * excess, None), lesson)
        metrics |= {"actor_loss": loss, "entropy": entropy, "temperature": temperature}
        return parts.move_targets(state, lesson), metrics, error

    algorithm = Algorithm(init, parts.policy, sample, parts.observe, learn, "mean")
    return with_replay(config, env, algorithm)
