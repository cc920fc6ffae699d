"""DDPG (Lillicrap et al. 2016). Discrete actions go through a Gumbel-softmax (Lowe et al. 2017)."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.common.actor_critics import (
    ActorCritics,
    ActorCriticsSettings,
    ActorCriticsState,
    make_actor_critics,
)
from jaxrl.agents.common.objectives import Changes
from jaxrl.agents.common.off_policy import Algorithm, Learn, Minibatch, make_off_policy
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, DiscreteSpec, Env, Explore, Key, Metrics, TimeStep, Tree
from jaxrl.core.values import Fraction, NonNegative, Size
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.model import check_actions

LOGIT_PENALTY = 1e-3  # Keeps the softmax from saturating, where it would neither learn nor explore.


class DDPGSettings(ActorCriticsSettings):
    noise: Literal["gaussian", "ou"] = "gaussian"
    """The noise that explores: Gaussian, or Ornstein-Uhlenbeck."""
    noise_scale: NonNegative = 0.1
    """The deviation of each step's new noise."""
    ou_theta: Fraction = 0.15
    """The share of Ornstein-Uhlenbeck noise that fades in a step."""
    actor_period: Size = 1
    """Gradient steps of the critics for each of the actor."""

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | (
            {} if self.noise == "ou" else {"agent.ou_theta": "agent.noise"}
        )

    def next_noise(self, noise: jax.Array, first: jax.Array, key: Key) -> jax.Array:
        """Ornstein-Uhlenbeck noise keeps most of its last value, except at an episode's start."""
        fresh = self.noise_scale * jax.random.normal(key, noise.shape)
        if self.noise == "gaussian":
            return fresh
        return jnp.where(first[:, None], 0, (1 - self.ou_theta) * noise) + fresh


def ddpg(settings: DDPGSettings, parts: ActorCritics, discrete: bool) -> Algorithm:
    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        batch = minibatch.transitions
        next_outputs = parts.actor.apply(state.targets["actor"], batch.next_obs)
        if discrete:
            actions = jnp.stack([batch.action, next_outputs.argmax(-1)])
            action, next_action = jax.nn.one_hot(actions, parts.action_size)
            minibatch = minibatch._replace(transitions=batch._replace(action=action))
        else:
            next_action = jnp.tanh(next_outputs)
        state, metrics, error = parts.fit_critics(state, minibatch, next_action)

        def loss(actor: Tree) -> tuple[jax.Array, None]:
            outputs = parts.actor.apply(actor, batch.obs)
            action = Categorical(outputs).relaxed(minibatch.key) if discrete else jnp.tanh(outputs)
            q = parts.critics.apply(state.params["critics"], batch.obs, action)
            return (LOGIT_PENALTY * (outputs**2).mean() if discrete else 0) - q.mean(), None

        def improve_actor(carry: Tree) -> tuple[ActorCriticsState, jax.Array]:
            state, value, _ = parts.gradient_step(carry[0], "actor", loss, minibatch, batch.obs)
            return state, value * settings.actor_period  # The steps between log 0.

        skipped = state, jnp.zeros_like(metrics["critic_loss"])
        state, actor_loss = minibatch.every(settings.actor_period, improve_actor, skipped)
        return parts.move_targets(state, minibatch), metrics | {"actor_loss": actor_loss}, error

    return with_noisy_actor(settings, parts, learn, discrete)


def with_noisy_actor(
    settings: DDPGSettings, parts: ActorCritics, learn: Learn, discrete: bool = False
) -> Algorithm:
    """An algorithm whose deterministic actor explores with added noise."""

    def sample(
        actor: Tree, noise: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree]:
        outputs = parts.actor.apply(actor, timestep.obs)
        if explore != Explore.TRAINING:
            return outputs.argmax(-1) if discrete else jnp.tanh(outputs), noise
        noise_key, action_key = jax.random.split(key)
        noise = settings.next_noise(noise, timestep.first, noise_key)
        if discrete:
            return Categorical(outputs + noise).sample(action_key), noise
        return jnp.clip(jnp.tanh(outputs) + noise, -1, 1), noise

    return Algorithm(
        parts.init,
        parts.policy,
        sample,
        parts.predict,
        parts.observe,
        learn,
        "noiseless",
        lambda num_envs: jnp.zeros((num_envs, parts.action_size)),
    )


def make(config: Config[DDPGSettings], env: Env, changes: Changes) -> Agent:
    check_actions(config, env)
    parts = make_actor_critics(config, env, changes, critics=1)
    algorithm = ddpg(config.agent, parts, isinstance(env.action_spec, DiscreteSpec))
    return make_off_policy(config, env, parts.objective).agent(algorithm)
