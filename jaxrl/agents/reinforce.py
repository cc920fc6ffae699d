"""REINFORCE (Williams 1992), with normalised rewards-to-go.

The critic is no baseline here. It only values what a time limit cuts off.
"""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.common.minibatches import Batch
from jaxrl.agents.common.parts import LearnerState, Parts
from jaxrl.agents.common.policy_gradients import (
    ActorCritic,
    PolicyGradientSettings,
    actor_critic,
    actor_critic_loss,
)
from jaxrl.agents.common.wrappers import map_rollout
from jaxrl.core.errors import InputError
from jaxrl.core.moments import standardize
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics, Rollout
from jaxrl.core.values import NonNegative, Size

# Few games, whatever they declare, end an episode or score a point in fewer steps.
SHORTEST_ROLLOUT = 16
COMPLETE = "complete"  # Of a step whose return ends inside the rollout.


class ReinforceSettings(PolicyGradientSettings):
    learning_rate: NonNegative = 1e-3
    rollout_length: Size = 1024
    entropy_coef: NonNegative = 0.0
    reward_ends_return: bool = False
    """Any reward ends a return, as a point does in Pong."""


def ends_ahead(ends_tp1: jax.Array) -> jax.Array:
    """For each of T steps, whether it or a later one ends a return."""
    return jax.lax.cummax(ends_tp1.astype(jnp.int32), reverse=True) > 0


def reinforce(settings: ReinforceSettings, actor: ActorCritic) -> Agent:
    def mark_ends(_: None, rollout: Rollout, *clock: jax.Array) -> tuple[None, Rollout, Metrics]:
        steps = rollout.timesteps
        if settings.reward_ends_return:
            steps = steps._replace(discount=jnp.where(steps.reward != 0, 0, steps.discount))
        ends = (steps.last | (steps.discount == 0))[1:] & rollout.valid
        info = steps.info | {COMPLETE: jnp.pad(rollout.valid & ends_ahead(ends), [(0, 1), (0, 0)])}
        return None, rollout._replace(timesteps=steps._replace(info=info)), {}

    def learn(
        state: LearnerState, batch: Batch, key: Key, step: jax.Array
    ) -> tuple[LearnerState, Metrics]:
        complete = batch.info[COMPLETE]
        batch = batch._replace(advantage=standardize(batch.target, complete), valid=complete)
        learned, metrics = actor.learn_once(state, batch, key, step)
        # With nothing to learn from, Adam's momentum would still move the weights.
        state = optax.tree.where(complete.any(), learned, state)
        return state, metrics | {"used_fraction": complete.mean()}

    return map_rollout(actor.agent(learn, settings.gamma, 1.0), mark_ends)


def make(config: Config[ReinforceSettings], env: Env, parts: Parts) -> Agent:
    settings = config.agent
    needed = max(SHORTEST_ROLLOUT, 1 if settings.reward_ends_return else env.shortest_episode)
    if settings.rollout_length < needed:
        raise InputError(
            f"agent.rollout_length = {settings.rollout_length} is too short: REINFORCE learns "
            f"from whole episodes, and on {config.env.id} it needs at least {needed} steps"
        )
    parts = parts.or_else(loss=partial(actor_critic_loss, settings))
    return reinforce(settings, actor_critic(config, env, parts, lambda: [optax.scale_by_adam()]))
