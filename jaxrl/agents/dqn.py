"""DQN (Mnih et al. 2015), with each part of Rainbow (Hessel et al. 2018) as an option."""

from functools import partial
from typing import Literal, Self

import jax
import jax.numpy as jnp
import optax
from pydantic import model_validator

from jaxrl import losses
from jaxrl.agents.common.histograms import Histogram
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.value_based import ValueSettings, q_head, value_agent
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Metrics
from jaxrl.core.values import Fraction, Real, Size
from jaxrl.networks.trunk import with_head
from jaxrl.replay.buffer import Transitions


class DQNSettings(ValueSettings):
    """The [agent] table of `dqn`."""

    atoms: Size = 1
    """Outputs for each action. Above 1, they are C51's distribution over that many returns."""
    min_value: Real = -10.0
    """The lowest of those returns."""
    max_value: Real = 10.0
    """The highest of those returns."""
    priority_by: Literal["kl", "cross_entropy"] = "kl"
    """What counts as C51's error for a priority."""
    advantage_learning: Fraction = 0.0
    """A target falls by this share of its action's shortfall from the best."""

    @model_validator(mode="after")
    def _support_rises(self) -> Self:
        if self.min_value >= self.max_value:
            raise ValueError("agent.min_value should be less than agent.max_value")
        return self

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.atoms == 1:
            keys = ("agent.min_value", "agent.max_value", "agent.priority_by")
            unused |= dict.fromkeys(keys, "agent.atoms")
        else:
            unused["agent.advantage_learning"] = "agent.atoms"
        if not self.prioritized:
            unused["agent.priority_by"] = "agent.prioritized"
        return unused


def q_learning_loss(
    settings: DQNSettings, learner: Learner, batch: Transitions, histogram: Histogram | None = None
) -> Metrics:
    """Q-learning by the Huber loss, or with values that are a `histogram`."""
    values = histogram.values if histogram else jnp.asarray
    q_target_t = values(learner.target(batch.next_obs))
    q_selector_t = values(learner.detached(batch.next_obs)) if settings.double else q_target_t
    value_t = losses.double_q_value(q_target_t, q_selector_t)
    outputs_tm1 = learner.online(batch.obs)
    all_q_tm1 = jax.lax.stop_gradient(values(outputs_tm1))
    q_tm1, taken = (losses.of_action(x, batch.action) for x in (all_q_tm1, outputs_tm1))
    target = losses.td_target(batch.reward, batch.discount, value_t)
    # Bellemare et al. 2016, but by the online values, which saves a pass of the target network.
    target -= settings.advantage_learning * (all_q_tm1.max(-1) - q_tm1)
    if histogram:
        return histogram.fit(taken, target) | {"q": q_tm1}
    return {"loss": optax.huber_loss(taken, target), "error": target - q_tm1, "q": q_tm1}


def c51_loss(settings: DQNSettings, learner: Learner, batch: Transitions) -> Metrics:
    """Distributional Q-learning (Bellemare et al. 2017)."""
    logits_t, atoms = learner.target(batch.next_obs), _support(settings)
    selector_t = learner.detached(batch.next_obs) if settings.double else logits_t
    best_t = losses.double_q_value(logits_t, expected_values(settings, selector_t))
    returns = losses.td_target(batch.reward, batch.discount, jnp.broadcast_to(atoms, best_t.shape))
    target = losses.categorical_projection(returns, jax.nn.softmax(best_t), atoms)
    logits_tm1 = losses.of_action(learner.online(batch.obs), batch.action)
    kl = losses.categorical_loss(logits_tm1, target)
    error = kl if settings.priority_by == "kl" else optax.softmax_cross_entropy(logits_tm1, target)
    return {"loss": kl, "error": error, "q": expected_values(settings, logits_tm1)}


def dqn_loss(settings: DQNSettings, learner: Learner, batch: Transitions) -> Metrics:
    """The loss of `dqn`: `q_learning_loss` or `c51_loss`, by `agent.atoms`."""
    return (q_learning_loss if settings.atoms == 1 else c51_loss)(settings, learner, batch)


def _support(settings: DQNSettings) -> jax.Array:
    return jnp.linspace(settings.min_value, settings.max_value, settings.atoms)


def expected_values(settings: DQNSettings, outputs: jax.Array) -> jax.Array:
    return outputs if settings.atoms == 1 else jax.nn.softmax(outputs) @ _support(settings)


def make(config: Config[DQNSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    parts = parts.or_else(
        network=with_head(config, env, q_head(config, env, settings.atoms)),
        loss=partial(dqn_loss, settings),
        q_values=partial(expected_values, settings),
    )
    return value_agent(config, env, parts)
