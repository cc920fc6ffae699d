"""REINFORCE (Williams 1992), with normalised rewards-to-go.

The critic is no baseline here. It only values what a time limit cuts off.
"""

from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.batch import as_columns
from jaxrl.agents.on_policy import Learner, OnPolicySettings, State, policy_gradient_loss
from jaxrl.errors import InputError
from jaxrl.moments import standardize
from jaxrl.returns import ends_ahead
from jaxrl.settings import Config, NonNegative, Size
from jaxrl.types import Agent, Env, Key, Metrics, Rollout

# Few games, whatever they declare, end an episode or score a point in fewer steps.
SHORTEST_ROLLOUT = 16


class Settings(OnPolicySettings):
    learning_rate: NonNegative = 1e-3
    rollout_length: Size = 1024
    entropy_coef: NonNegative = 0.0
    reward_ends_return: bool = False


def make(config: Config, env: Env, *additions: Any) -> Agent:
    settings = cast(Settings, config.agent)
    _check_rollout(config, settings, env)
    learner = Learner(config, env, optax.scale_by_adam(), policy_gradient_loss, *additions)

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        timesteps = rollout.timesteps
        if settings.reward_ends_return:
            discount = jnp.where(timesteps.reward != 0, 0, timesteps.discount)
            timesteps = timesteps._replace(discount=discount)
        state, batch = learner.prepare(state, rollout._replace(timesteps=timesteps), gae_lambda=1.0)

        ends = timesteps.last[1:] | (timesteps.discount[1:] == 0)
        complete = batch.valid & ends_ahead(ends & batch.valid)
        batch = batch._replace(advantage=standardize(batch.target, complete), valid=complete)
        learned, metrics = learner.descend(state, as_columns(batch), step)
        # With nothing to learn from, Adam's momentum would still move the weights.
        state = optax.tree.where(complete.any(), learned, state)
        return state, metrics | {"used_fraction": complete.mean()}

    return learner.agent(update)


def _check_rollout(config: Config, settings: Settings, env: Env) -> None:
    needed = max(SHORTEST_ROLLOUT, 1 if settings.reward_ends_return else env.shortest_episode)
    if settings.rollout_length < needed:
        raise InputError(
            f"agent.rollout_length = {settings.rollout_length} is too short: REINFORCE learns "
            f"from whole episodes, and on {config.env.id} it needs at least {needed} steps"
        )
