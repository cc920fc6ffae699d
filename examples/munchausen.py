"""Munchausen DQN (Vieillard et al. 2020): DQN with another target.

jaxrl train dqn/pong agent.name=munchausen --plugin examples/munchausen.py
"""

import jax
import optax
from pydantic import PositiveFloat

import jaxrl
from jaxrl import losses


class Settings(jaxrl.DQNSettings):
    temperature: PositiveFloat = 0.03
    """Of the softmax that makes a policy from the values."""
    alpha: float = 0.9
    """The weight of the policy's log-probability, which is added to the reward."""
    least_bonus: float = -1.0
    """The floor of that log-probability, times the temperature."""


@jaxrl.register("agent", "munchausen", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    settings, tau = config.agent, config.agent.temperature
    if settings.atoms > 1 or settings.double:
        raise ValueError("munchausen takes neither agent.atoms nor agent.double")

    def loss(learner: jaxrl.Learner, batch: jaxrl.Transitions) -> dict[str, jax.Array]:
        q_tm1, q_t = learner.target(batch.obs), learner.target(batch.next_obs)
        bonus = losses.munchausen_bonus(q_tm1, batch.action, tau, settings.least_bonus)
        value_t = losses.soft_value(q_t, q_t, tau)
        target = losses.td_target(batch.reward + settings.alpha * bonus, batch.discount, value_t)
        q = losses.of_action(learner.online(batch.obs), batch.action)
        return {"loss": optax.huber_loss(q, target), "error": target - q, "q": q, "bonus": bonus}

    return jaxrl.make_agent(config, env, loss=loss)
