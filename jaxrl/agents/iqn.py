"""IQN (Dabney et al. 2018), and with Munchausen's target M-IQN (Vieillard et al. 2020).

BTR (Clark et al. 2025) is M-IQN with Rainbow's other parts, on a wide IMPALA torso.
"""

from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
from pydantic import Field

from jaxrl import losses
from jaxrl.agents.common.optimizers import is_zero
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.value_based import ValueSettings, q_head, value_agent
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Metrics
from jaxrl.core.values import Fraction, Positive, Size
from jaxrl.networks.quantiles import EMBEDDING, Quantiles
from jaxrl.networks.trunk import with_head
from jaxrl.replay.buffer import Transitions


class IQNSettings(ValueSettings):
    """The [agent] table of `iqn`."""

    taus: Annotated[Size, Field(le=1_024)] = 64
    """Quantiles that are drawn for each observation, and as many for its target."""
    acting_taus: Annotated[Size, Field(le=1_024)] = 32
    """Quantiles whose mean is an action's value, when an action is chosen."""
    hidden_size: Size = 512
    """The width of the head's hidden layer."""
    munchausen: Fraction = 0.0
    """The weight of the policy's log-probability, which is added to the reward; 0 is plain IQN."""
    munchausen_temperature: Positive = 0.03
    """Of the softmax that makes that policy from the values."""

    def unused_keys(self) -> dict[str, str]:
        keys = ("agent.munchausen_temperature",) if is_zero(self.munchausen) else ()
        return super().unused_keys() | dict.fromkeys(keys, "agent.munchausen")


def iqn_loss(settings: IQNSettings, learner: Learner, batch: Transitions) -> Metrics:
    """The loss of `iqn`."""
    count, temperature = settings.taus, settings.munchausen_temperature
    drawn = jax.random.uniform(learner.key, (len(batch.action), 2 * count + settings.acting_taus))
    taus, choosing = drawn[:, :count], drawn[:, 2 * count :]
    # One pass of the torso serves both the target's quantiles and the choice of its action.
    z_t, for_choice = jnp.split(learner.target(batch.next_obs, drawn[:, count:]), [count], -1)
    q_t = (learner.detached(batch.next_obs, choosing) if settings.double else for_choice).mean(-1)
    reward, value_t = batch.reward, losses.double_q_value(z_t, q_t)
    if not is_zero(settings.munchausen):
        q_tm1 = learner.target(batch.obs, choosing).mean(-1)
        reward += settings.munchausen * losses.munchausen_bonus(q_tm1, batch.action, temperature)
        # A sweep may still hold a 0.
        value_t = jnp.where(settings.munchausen, losses.soft_value(z_t, q_t, temperature), value_t)
    target = losses.td_target(reward, batch.discount, value_t)
    z_tm1 = losses.of_action(learner.online(batch.obs, taus), batch.action)
    return {
        "loss": losses.quantile_loss(z_tm1, target, taus=taus),
        "error": jnp.abs(target[:, None] - z_tm1[..., None]).mean(-1).sum(-1),
        "q": z_tm1.mean(-1),
    }


def make(config: Config[IQNSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    head = Quantiles(q_head(config, env), settings.hidden_size, settings.acting_taus)
    parts = parts.or_else(
        network=with_head(config, env, head),
        loss=partial(iqn_loss, settings),
        q_values=partial(jnp.mean, axis=-1),
    )
    return value_agent(config, env, parts, noiseless_layers=[EMBEDDING])
