"""TD3 (Fujimoto et al. 2018): DDPG with twin critics, smoothed targets and a delayed actor."""

import jax
import jax.numpy as jnp

from jaxrl.agents import ddpg
from jaxrl.agents.common.actor_critics import ActorCritics, ActorCriticsState, make_actor_critics
from jaxrl.agents.common.objectives import Changes
from jaxrl.agents.common.off_policy import Algorithm, Minibatch, make_off_policy
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Metrics, Tree
from jaxrl.core.values import NonNegative, Size
from jaxrl.networks.model import check_actions


class TD3Settings(ddpg.DDPGSettings):
    target_period: Size = 2
    actor_period: Size = 2
    target_noise: NonNegative = 0.2
    """The deviation of the noise that smooths the next action."""
    target_noise_clip: NonNegative = 0.5
    """The bound of that noise."""


def td3(settings: TD3Settings, parts: ActorCritics) -> Algorithm:
    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        batch = minibatch.transitions
        noise = settings.target_noise * jax.random.normal(minibatch.key, batch.action.shape)
        noise = jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip)
        next_action = jnp.tanh(parts.actor.apply(state.targets["actor"], batch.next_obs))
        state, metrics, error = parts.fit_critics(
            state, minibatch, jnp.clip(next_action + noise, -1, 1)
        )

        def improve_actor(state: ActorCriticsState) -> ActorCriticsState:
            def loss(actor: Tree) -> tuple[jax.Array, None]:
                action = jnp.tanh(parts.actor.apply(actor, batch.obs))
                q = parts.critics.apply(state.params["critics"], batch.obs, action)
                return -q[0].mean(), None

            return parts.gradient_step(state, "actor", loss, minibatch, batch.obs)[0]

        state = minibatch.every(settings.actor_period, improve_actor, state)
        return parts.move_targets(state, minibatch), metrics, error

    return ddpg.with_noisy_actor(settings, parts, learn)


def make(config: Config[TD3Settings], env: Env, changes: Changes) -> Agent:
    check_actions(config, env, discrete=False)
    parts = make_actor_critics(config, env, changes, critics=2)
    return make_off_policy(config, env, parts.objective).agent(td3(config.agent, parts))
