"""Returns and advantages over a rollout's T + 1 timesteps."""

import chex
import jax
import jax.numpy as jnp

from jaxrl.types import Scalar, TimeStep


def gae(timesteps: TimeStep, values: jax.Array, gamma: Scalar, gae_lambda: Scalar) -> jax.Array:
    """Generalised advantage estimates (Schulman et al. 2016) from T + 1 timesteps and values.

    A time limit bootstraps from the episode's last value, a termination does not, and the
    advantage of a reset row is 0.
    """
    chex.assert_equal_shape([timesteps.reward, timesteps.discount, timesteps.last, values])
    value_t, value_tp1 = values[:-1], values[1:]
    discount_tp1 = gamma * timesteps.discount[1:]
    error_t = timesteps.reward[1:] + discount_tp1 * value_tp1 - value_t

    def back(advantage_tp1: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        error, discount, resets = row
        advantage_t = jnp.where(resets, 0, error + discount * gae_lambda * advantage_tp1)
        return advantage_t, advantage_t

    rows = (error_t, discount_tp1, timesteps.last[:-1])
    return jax.lax.scan(back, jnp.zeros_like(error_t[0]), rows, reverse=True)[1]


def ends_ahead(ends_tp1: jax.Array) -> jax.Array:
    """For each of T rows, whether it or a later row ends a return."""
    return jax.lax.cummax(ends_tp1.astype(jnp.int32), reverse=True) > 0


def q_lambda(timesteps: TimeStep, max_q: jax.Array, gamma: Scalar, lambda_: Scalar) -> jax.Array:
    """Peng's Q(lambda) targets (1996): lambda-returns of each state's highest action value."""
    return max_q[:-1] + gae(timesteps, max_q, gamma, lambda_)


def project(returns: jax.Array, probabilities: jax.Array, support: jax.Array) -> jax.Array:
    """Shares each return's probability between the nearest two of evenly spaced atoms."""
    chex.assert_equal_shape([returns, probabilities])
    clipped = jnp.clip(returns, support[0], support[-1])
    distance = jnp.abs(clipped[..., None, :] - support[:, None]) / (support[1] - support[0])
    return (jnp.maximum(1 - distance, 0) * probabilities[..., None, :]).sum(-1)
