"""DDPG (Lillicrap et al. 2016). Discrete actions go through a Gumbel-softmax (Lowe et al. 2017)."""

from typing import Literal, cast

import jax
import jax.numpy as jnp

from jaxrl.agents.actor_critics import ActorCritics, ActorCriticsSettings, State
from jaxrl.agents.off_policy import Algorithm, Learn, Lesson, with_replay
from jaxrl.networks.distributions import Categorical
from jaxrl.networks.model import check_actions
from jaxrl.settings import Config, Fraction, NonNegative
from jaxrl.types import Agent, DiscreteSpec, Env, Explore, Key, Metrics, TimeStep, Tree

LOGIT_PENALTY = 1e-3  # Keeps the softmax from saturating, where it would neither learn nor explore.


class Settings(ActorCriticsSettings):
    noise: Literal["gaussian", "ou"] = "gaussian"
    noise_scale: NonNegative = 0.1
    ou_theta: Fraction = 0.15

    def unread(self) -> dict[str, str]:
        return super().unread() | ({} if self.noise == "ou" else {"agent.ou_theta": "agent.noise"})

    def next_noise(self, noise: jax.Array, first: jax.Array, key: Key) -> jax.Array:
        """Ornstein-Uhlenbeck noise keeps most of its last value, except at an episode's start."""
        fresh = self.noise_scale * jax.random.normal(key, noise.shape)
        if self.noise == "gaussian":
            return fresh
        return jnp.where(first[:, None], 0, (1 - self.ou_theta) * noise) + fresh


def make(config: Config, env: Env) -> Agent:
    check_actions(config, env)
    parts = ActorCritics(config, env, critics=1)
    discrete = isinstance(env.action_spec, DiscreteSpec)

    def learn(state: State, lesson: Lesson) -> tuple[State, Metrics, jax.Array]:
        batch = lesson.batch
        next_outputs = parts.actor.apply(state.targets["actor"], batch.next_obs)
        if discrete:
            actions = jnp.stack([batch.action, next_outputs.argmax(-1)])
            action, next_action = jax.nn.one_hot(actions, parts.action_size)
            lesson = lesson._replace(batch=batch._replace(action=action))
        else:
            next_action = jnp.tanh(next_outputs)
        state, metrics, error = parts.fit_critics(state, lesson, next_action)

        def loss(actor: Tree) -> tuple[jax.Array, None]:
            outputs = parts.actor.apply(actor, batch.obs)
            action = Categorical(outputs).relaxed(lesson.key) if discrete else jnp.tanh(outputs)
            q = parts.critics.apply(state.params["critics"], batch.obs, action)
            return (LOGIT_PENALTY * (outputs**2).mean() if discrete else 0) - q.mean(), None

        state, actor_loss, _ = parts.descend(state, "actor", loss, lesson)
        return parts.move_targets(state, lesson), metrics | {"actor_loss": actor_loss}, error

    return with_replay(config, env, with_noisy_actor(parts, learn, discrete))


def with_noisy_actor(parts: ActorCritics, learn: Learn, discrete: bool = False) -> Algorithm:
    """An algorithm whose deterministic actor explores with added noise."""
    settings = cast(Settings, parts.settings)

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
        parts.observe,
        learn,
        "noiseless",
        lambda num_envs: jnp.zeros((num_envs, parts.action_size)),
    )
