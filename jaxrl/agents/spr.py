"""SPR (Schwarzer et al. 2021): Rainbow that also predicts its own features some steps ahead."""

from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field

from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.value_based import q_head, value_agent
from jaxrl.agents.dqn import DQNSettings, dqn_loss, expected_values
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Metrics
from jaxrl.core.values import NonNegative, Size
from jaxrl.networks.predictions import PREDICTOR, SelfPredictive
from jaxrl.networks.trunk import as_rows, with_head
from jaxrl.replay.buffer import Transitions


class SPRSettings(DQNSettings):
    """The [agent] table of `spr`."""

    atoms: Size = 51
    target_period: Size = 1
    hidden_size: Size = 512
    """The width of the head's hidden layer."""
    jumps: Annotated[Size, Field(le=100)] = 5
    """How many steps ahead the features are predicted."""
    prediction_coef: NonNegative = 5.0
    """The weight of the loss of those predictions."""


def spr_loss(settings: SPRSettings, learner: Learner, batch: Transitions) -> Metrics:
    """The loss of `spr` and `bbf`."""
    sequence = batch.sequence
    outputs = learner.online(batch.obs, sequence.actions.T)
    terms = dqn_loss(settings, learner._replace(online=lambda obs: outputs.q), batch)

    later = as_rows(jax.tree.map(lambda x: x[1:], sequence.timesteps.obs))
    no_actions = jnp.zeros((sequence.actions.size, 0), jnp.int32)
    target = learner.target(later, no_actions).projection.reshape(*sequence.actions.shape, -1)
    predicted = outputs.predicted.swapaxes(0, 1)
    # The squared distance of unit vectors.
    distance = 2 * optax.cosine_distance(predicted, target, epsilon=1e-12)
    same_episode = jnp.cumsum(~sequence.valid, 0) == 0
    error = jnp.where(same_episode, distance, 0).mean(0)
    return terms | {"loss": terms["loss"] + settings.prediction_coef * error, "prediction": error}


def make(config: Config[SPRSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    head = SelfPredictive(q_head(config, env, settings.atoms), settings.hidden_size)
    parts = parts.or_else(
        network=with_head(config, env, head, (np.zeros(1, np.int32),)),
        loss=partial(spr_loss, settings),
        q_values=partial(expected_values, settings),
        sequence_length=settings.jumps,
    )
    return value_agent(config, env, parts, noiseless_layers=[PREDICTOR])
