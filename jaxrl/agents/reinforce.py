"""REINFORCE (Williams 1992), with normalised rewards-to-go.

The critic is no baseline here. It only values what a time limit cuts off.
"""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.common.minibatches import whole
from jaxrl.agents.common.objectives import Changes
from jaxrl.agents.common.on_policy import OnPolicyState
from jaxrl.agents.common.policy_gradients import (
    ActorCritic,
    PolicyGradientSettings,
    actor_critic_loss,
    make_actor_critic_parts,
)
from jaxrl.core.errors import InputError
from jaxrl.core.moments import standardize
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Key, Metrics, Rollout
from jaxrl.core.values import NonNegative, Size

# Few games, whatever they declare, end an episode or score a point in fewer steps.
SHORTEST_ROLLOUT = 16


class ReinforceSettings(PolicyGradientSettings):
    learning_rate: NonNegative = 1e-3
    rollout_length: Size = 1024
    entropy_coef: NonNegative = 0.0
    reward_ends_return: bool = False
    """Any reward ends a return, as a point does in Pong."""


def ends_ahead(ends_tp1: jax.Array) -> jax.Array:
    """For each of T steps, whether it or a later one ends a return."""
    return jax.lax.cummax(ends_tp1.astype(jnp.int32), reverse=True) > 0


def reinforce(settings: ReinforceSettings, parts: ActorCritic) -> Agent:
    def update(
        state: OnPolicyState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        timesteps = rollout.timesteps
        if settings.reward_ends_return:
            discount = jnp.where(timesteps.reward != 0, 0, timesteps.discount)
            timesteps = timesteps._replace(discount=discount)
        rollout = rollout._replace(timesteps=timesteps)
        state, batch = parts.with_advantages(state, rollout, settings.gamma, gae_lambda=1.0)

        ends = timesteps.last[1:] | (timesteps.discount[1:] == 0)
        complete = batch.valid & ends_ahead(ends & batch.valid)
        batch = batch._replace(advantage=standardize(batch.target, complete), valid=complete)
        learned, metrics = parts.gradient_step(state, whole(batch), key, step)
        # With nothing to learn from, Adam's momentum would still move the weights.
        state = optax.tree.where(complete.any(), learned, state)
        return state, metrics | {"used_fraction": complete.mean()}

    return parts.agent(update)


def make(config: Config[ReinforceSettings], env: Env, changes: Changes) -> Agent:
    settings = config.agent
    needed = max(SHORTEST_ROLLOUT, 1 if settings.reward_ends_return else env.shortest_episode)
    if settings.rollout_length < needed:
        raise InputError(
            f"agent.rollout_length = {settings.rollout_length} is too short: REINFORCE learns "
            f"from whole episodes, and on {config.env.id} it needs at least {needed} steps"
        )
    adam, loss = optax.scale_by_adam(), partial(actor_critic_loss, settings)
    return reinforce(settings, make_actor_critic_parts(config, env, changes, adam, loss))
