"""TD3 (Fujimoto et al. 2018): DDPG with twin critics, smoothed targets and a delayed actor."""

from typing import cast

import jax
import jax.numpy as jnp

from jaxrl.agents import ddpg
from jaxrl.agents.actor_critics import ActorCritics, State
from jaxrl.agents.off_policy import Lesson, with_replay
from jaxrl.networks.model import check_actions
from jaxrl.settings import Config, NonNegative, Size
from jaxrl.types import Agent, Env, Metrics, Tree


class Settings(ddpg.Settings):
    target_period: Size = 2
    actor_period: Size = 2
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5


def make(config: Config, env: Env) -> Agent:
    check_actions(config, env, discrete=False)
    settings, parts = cast(Settings, config.agent), ActorCritics(config, env, critics=2)

    def learn(state: State, lesson: Lesson) -> tuple[State, Metrics, jax.Array]:
        batch = lesson.batch
        noise = settings.target_noise * jax.random.normal(lesson.key, batch.action.shape)
        noise = jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip)
        next_action = jnp.tanh(parts.actor.apply(state.targets["actor"], batch.next_obs))
        state, metrics, error = parts.fit_critics(
            state, lesson, jnp.clip(next_action + noise, -1, 1)
        )

        def improve_actor(state: State) -> State:
            def loss(actor: Tree) -> tuple[jax.Array, None]:
                action = jnp.tanh(parts.actor.apply(actor, batch.obs))
                q = parts.critics.apply(state.params["critics"], batch.obs, action)
                return -q[0].mean(), None

            return parts.descend(state, "actor", loss, lesson)[0]

        state = lesson.every(settings.actor_period, improve_actor, state)
        return parts.move_targets(state, lesson), metrics, error

    return with_replay(config, env, ddpg.with_noisy_actor(parts, learn))
