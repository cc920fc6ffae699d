"""QR-DQN (Dabney et al. 2018): DQN whose outputs are quantiles of the return.

jaxrl train dqn/pong agent.name=qr_dqn --plugin examples/qr_dqn.py
"""

import jax
from pydantic import Field, PositiveFloat

import jaxrl
from jaxrl import losses


class Settings(jaxrl.DQNSettings):
    atoms: int = Field(32, ge=2)
    """Quantiles for each action."""
    kappa: PositiveFloat = 1.0
    """The size of error at which the loss turns from square to linear."""

    def unused_keys(self) -> dict[str, str]:
        support = dict.fromkeys(["agent.min_value", "agent.max_value"], "agent.name")
        return super().unused_keys() | support


def q_values(quantiles: jax.Array) -> jax.Array:
    return quantiles.mean(-1)


@jaxrl.register("agent", "qr_dqn", Settings)
def make(config: jaxrl.Config[Settings], env: jaxrl.Env) -> jaxrl.Agent:
    def loss(learner: jaxrl.Learner, batch: jaxrl.Transitions) -> dict[str, jax.Array]:
        target_t = learner.target(batch.next_obs)
        selector_t = learner.detached(batch.next_obs) if config.agent.double else target_t
        best_t = losses.double_q_value(target_t, q_values(selector_t))
        returns = losses.td_target(batch.reward, batch.discount, best_t)
        quantiles = losses.of_action(learner.online(batch.obs), batch.action)
        return {
            "loss": losses.quantile_loss(quantiles, returns, config.agent.kappa),
            "q": q_values(quantiles),
            "spread": quantiles[:, -1] - quantiles[:, 0],
        }

    return jaxrl.make_agent(config, env, loss=loss, q_values=q_values)
