"""IMPALA (Espeholt et al. 2018), as Cleanba (Huang et al. 2023) runs it: in step, with a lag."""

from functools import partial

import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.minibatches import Batch, check_minibatches
from jaxrl.agents.common.on_policy import EpochSettings
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.policy_gradients import PolicyGradientSettings, actor_critic, total_loss
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Metrics
from jaxrl.core.values import NonNegative, Positive, Size


class IMPALASettings(PolicyGradientSettings, EpochSettings):
    """The [agent] table of `impala`."""

    learning_rate: NonNegative = 6e-4
    rollout_length: Size = 20
    epochs: Size = 1
    rmsprop_epsilon: Positive = 1e-5
    """What RMSProp adds to the root of the mean square."""


def impala_loss(settings: IMPALASettings, learner: Learner, batch: Batch) -> Metrics:
    """The loss of `impala`. V-trace takes its values from the same pass as the gradient."""
    outputs = learner.online(batch.obs)
    log_prob, value = outputs["policy"].log_prob(batch.action), outputs["value"]
    ratio = jnp.where(batch.valid, jnp.exp(log_prob - batch.log_prob), 0)
    values, discount = jnp.concatenate([value, batch.final_value]), settings.gamma * batch.discount
    target, advantage = losses.vtrace(values, batch.reward, discount, ratio)
    policy_loss = losses.policy_gradient_loss(log_prob, advantage)
    return total_loss(settings, outputs, policy_loss, losses.value_loss(value, target))


def make(config: Config[IMPALASettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    check_minibatches(config, settings.num_minibatches, in_sequences=True)
    impala = actor_critic(
        config,
        env,
        parts.or_else(loss=partial(impala_loss, settings)),
        lambda: [optax.scale_by_rms(0.99, settings.rmsprop_epsilon, eps_in_sqrt=False)],
    )
    learn = partial(impala.learn_in_epochs, settings, arrange=lambda sequences: sequences)
    return impala.agent(learn, settings.gamma, 1.0)
