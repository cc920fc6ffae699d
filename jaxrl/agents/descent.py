"""Gradient descent at a rate that may fall over the run, or be swept."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl import across
from jaxrl.settings import Config, RunSettings
from jaxrl.types import Scalar, Tree


def progress(step: jax.Array, steps: int) -> jax.Array:
    """Rises from 0 to 1 over that many steps."""
    return jnp.minimum(step / float(steps), 1)


class Descent(NamedTuple):
    config: RunSettings
    rate: Scalar
    anneal: bool
    direction: optax.GradientTransformation

    def init(self, params: Tree) -> optax.OptState:
        return self.direction.init(params)

    def rate_at(self, step: jax.Array) -> jax.Array:
        rate = jnp.asarray(self.rate, jnp.float32)
        return rate * (1 - progress(step, self.config.total_steps)) if self.anneal else rate

    def apply(
        self, params: Tree, optimizer: optax.OptState, grads: Tree, step: jax.Array
    ) -> tuple[Tree, optax.OptState]:
        """Takes this device's gradient, and steps along the mean of all the agent's devices'."""
        direction, optimizer = self.direction.update(across.mean(grads), optimizer, params)
        rate = self.rate_at(step)
        return jax.tree.map(lambda p, d: p - rate * d, params, direction), optimizer


def make_descent(
    config: Config, *preconditioners: optax.GradientTransformation, rate: Scalar | None = None
) -> Descent:
    """From the agent's `learning_rate`, `anneal_learning_rate` and `max_grad_norm`."""
    settings = dict(config.agent)
    limit = settings["max_grad_norm"]
    clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
    rate = config.agent.learning_rate if rate is None else rate
    direction = optax.chain(clip, *preconditioners)
    return Descent(config, rate, settings["anneal_learning_rate"], direction)
