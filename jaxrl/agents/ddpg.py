"""DDPG (Lillicrap et al. 2016). Discrete actions go through a Gumbel-softmax (Lowe et al. 2017)."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl.agents.common.actor_critics import (
    ActorCritics,
    ActorCriticsSettings,
    ActorCriticsState,
    make_actor_critics,
)
from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.off_policy import Algorithm, Learn, every, make_off_policy
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, DiscreteSpec, Env, Explore, Key, Metrics, TimeStep, Tree
from jaxrl.core.values import Fraction, NonNegative, Size
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.network import check_actions
from jaxrl.replay.buffer import Transitions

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


def ddpg(settings: DDPGSettings, nets: ActorCritics, discrete: bool) -> Algorithm:
    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        one_hot = partial(jax.nn.one_hot, num_classes=nets.action_size)

        def next_action(obs: Tree, key: Key) -> tuple[jax.Array, float]:
            outputs = nets.outputs(state.targets["actor"], obs)
            return one_hot(outputs.argmax(-1)) if discrete else jnp.tanh(outputs), 0.0

        if discrete:
            batch = minibatch.batch._replace(action=one_hot(minibatch.batch.action))
            minibatch = minibatch._replace(batch=batch)
        state, metrics, error = nets.fit_critics(state, minibatch, next_action)

        def loss(learner: Learner, batch: Transitions) -> Metrics:
            outputs = learner.online(batch.obs)
            action = Categorical(outputs).relaxed(learner.key) if discrete else jnp.tanh(outputs)
            penalty = LOGIT_PENALTY * (outputs**2).mean(-1) if discrete else 0
            return {"loss": penalty - nets.values(state, batch.obs, action).mean(0)}

        def improve_actor(carry: Tree) -> tuple[ActorCriticsState, jax.Array]:
            state, means = nets.improve_actor(carry[0], minibatch, loss)
            return state, means["loss"] * settings.actor_period  # The steps between log 0.

        skipped = state, jnp.zeros_like(metrics["critic_loss"])
        state, actor_loss = every(settings.actor_period, minibatch.number, improve_actor, skipped)
        return nets.move_targets(state, minibatch), metrics | {"actor_loss": actor_loss}, error

    return with_noisy_actor(settings, nets, learn, discrete)


def with_noisy_actor(
    settings: DDPGSettings, nets: ActorCritics, learn: Learn, discrete: bool = False
) -> Algorithm:
    """An algorithm whose deterministic actor explores with added noise."""

    def sample(
        actor: Tree, noise: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, None]:
        outputs = nets.outputs(actor, timestep.obs)
        if explore != Explore.TRAINING:
            return outputs.argmax(-1) if discrete else jnp.tanh(outputs), noise, None
        noise_key, action_key = jax.random.split(key)
        noise = settings.next_noise(noise, timestep.first, noise_key)
        if discrete:
            return Categorical(outputs + noise).sample(action_key), noise, None
        return jnp.clip(jnp.tanh(outputs) + noise, -1, 1), noise, None

    return Algorithm(
        nets.init,
        nets.policy,
        sample,
        nets.predict,
        nets.observe,
        learn,
        "noiseless",
        lambda num_envs: jnp.zeros((num_envs, nets.action_size)),
    )


def make(config: Config[DDPGSettings], env: Env, parts: Parts) -> Agent:
    check_actions(config, env)
    nets = make_actor_critics(config, env, parts, critics=1)
    algorithm = ddpg(config.agent, nets, isinstance(env.action_spec, DiscreteSpec))
    return make_off_policy(config, env, parts).agent(algorithm)
