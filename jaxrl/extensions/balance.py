"""A bonus for PPO that rewards the entropy of the actions' shares over a whole rollout."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl.agents.common.minibatches import Batch
from jaxrl.agents.common.optimizers import is_zero
from jaxrl.agents.common.parts import Parts
from jaxrl.agents.common.wrappers import map_rollout
from jaxrl.agents.ppo import PPOSettings
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, DiscreteSpec, Env, Key, Metrics, Rollout
from jaxrl.core.values import NonNegative

BONUS = "balance_bonus"


class BalanceSettings(PPOSettings):
    balance_coef: NonNegative = 0.0
    """The weight of a bonus for using all the discrete actions equally often over a rollout."""


def rarity(action: jax.Array, valid: jax.Array, num_actions: int) -> jax.Array:
    """How rare each action is in the whole rollout; 0 when all are equally common.

    As an advantage, this is the gradient of the entropy of the actions' overall shares.
    """
    counts = 1 + jax.nn.one_hot(action, num_actions).sum((0, 1), where=valid[..., None])
    return -jnp.log(counts / counts.mean())[action]


def _add_bonus(batch: Batch, key: Key) -> Batch:
    return batch._replace(advantage=batch.advantage + batch.info[BONUS])


def _wrap_algorithm(make: Callable[..., Agent], config: Config, env: Env, parts: Parts) -> Agent:
    settings, spec = config.agent, env.action_spec
    if not isinstance(settings, BalanceSettings) or is_zero(settings.balance_coef):
        return make(config, env, parts)
    if not isinstance(spec, DiscreteSpec):
        raise InputError(f"agent.balance_coef needs discrete actions, unlike {config.env.id}'s")

    def with_bonus(_: None, rollout: Rollout, *clock: jax.Array) -> tuple[None, Rollout, Metrics]:
        bonus = settings.balance_coef * rarity(rollout.extras.sample, rollout.valid, spec.n)
        info = rollout.timesteps.info | {BONUS: jnp.pad(bonus, [(0, 1), (0, 0)])}
        return None, rollout._replace(timesteps=rollout.timesteps._replace(info=info)), {}

    return map_rollout(make(config, env, parts.transforming_first(_add_bonus)), with_bonus)


EXTENSION = Extension(settings=[BalanceSettings], wrap_algorithm=_wrap_algorithm)
