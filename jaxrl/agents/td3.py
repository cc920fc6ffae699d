"""TD3 (Fujimoto et al. 2018): DDPG with twin critics, smoothed targets and a delayed actor."""

import jax
import jax.numpy as jnp

from jaxrl.agents import ddpg
from jaxrl.agents.common.actor_critics import ActorCritics, ActorCriticsState, make_actor_critics
from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.off_policy import Algorithm, every, make_off_policy
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics, Tree
from jaxrl.core.values import NonNegative, Size
from jaxrl.networks.network import check_actions
from jaxrl.replay.buffer import Transitions


class TD3Settings(ddpg.DDPGSettings):
    target_period: Size = 2
    actor_period: Size = 2
    target_noise: NonNegative = 0.2
    """The deviation of the noise that smooths the next action."""
    target_noise_clip: NonNegative = 0.5
    """The bound of that noise."""


def td3(settings: TD3Settings, nets: ActorCritics) -> Algorithm:
    def learn(
        state: ActorCriticsState, minibatch: Minibatch
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        def next_action(obs: Tree, key: Key) -> tuple[jax.Array, float]:
            action = jnp.tanh(nets.outputs(state.targets["actor"], obs))
            noise = settings.target_noise * jax.random.normal(key, action.shape)
            noise = jnp.clip(noise, -settings.target_noise_clip, settings.target_noise_clip)
            return jnp.clip(action + noise, -1, 1), 0.0

        state, metrics, error = nets.fit_critics(state, minibatch, next_action)

        def loss(learner: Learner, batch: Transitions) -> Metrics:
            return {"loss": -nets.values(state, batch.obs, jnp.tanh(learner.online(batch.obs)))[0]}

        def improve_actor(state: ActorCriticsState) -> ActorCriticsState:
            return nets.improve_actor(state, minibatch, loss)[0]

        state = every(settings.actor_period, minibatch.number, improve_actor, state)
        return nets.move_targets(state, minibatch), metrics, error

    return ddpg.with_noisy_actor(settings, nets, learn)


def make(config: Config[TD3Settings], env: Env, parts: Parts) -> Agent:
    check_actions(config, env, discrete=False)
    nets = make_actor_critics(config, env, parts, critics=2)
    return make_off_policy(config, env, parts).agent(td3(config.agent, nets))
