"""DAgger (Ross et al. 2011): PPO's passes over a rollout, towards a teacher's actions."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp

from jaxrl.agents.common.minibatches import Batch
from jaxrl.agents.common.parts import Learner, Parts
from jaxrl.agents.common.policy_gradients import actor_critic_loss
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics
from jaxrl.extensions.imitation.settings import EXPERT_ACTION, TeacherSettings


def dagger_loss(settings: TeacherSettings, learner: Learner, batch: Batch) -> Metrics:
    """The critic learns too, for reinforcement to go on from."""
    terms = actor_critic_loss(
        settings, learner, batch._replace(advantage=jnp.ones(batch.valid.shape))
    )
    agrees = learner.online(batch.obs)["policy"].mode() == batch.action
    return terms | {"agreement": agrees.reshape(*batch.valid.shape, -1).all(-1)}


def wrap_algorithm(make: Callable[..., Agent], config: Config, env: Env, parts: Parts) -> Agent:
    settings = config.agent
    if not (isinstance(settings, TeacherSettings) and settings.teacher):
        return make(config, env, parts)
    if parts.loss:
        raise InputError(f"agent.teacher would take the place of the loss of {settings.name}")

    def with_expert_actions(batch: Batch, key: Key) -> Batch:
        if EXPERT_ACTION not in batch.info:
            raise InputError(f'agent.teacher: {config.env.id} gives no info["{EXPERT_ACTION}"]')
        return batch._replace(action=batch.info[EXPERT_ACTION])

    parts = parts.transforming_first(with_expert_actions)
    return make(config, env, parts._replace(loss=partial(dagger_loss, settings)))
