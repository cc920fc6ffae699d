"""Means and variances over the valid rows of a batch, at once or running."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Moments(NamedTuple):
    rows: jax.Array  # A float, which cannot overflow.
    mean: jax.Array
    variance: jax.Array


def empty_moments(shape: tuple[int, ...] = ()) -> Moments:
    return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))


def moments(x: jax.Array, valid: jax.Array) -> Moments:
    """Reduces over the leading axes that `valid` has. Zero where no row is valid."""
    x = x.reshape(valid.size, *x.shape[valid.ndim :]).astype(jnp.float32)
    rows = valid.sum(dtype=jnp.float32)
    valid = valid.reshape(-1, *[1] * (x.ndim - 1))
    mean = jnp.where(valid, x, 0).sum(0) / jnp.maximum(rows, 1)
    variance = jnp.where(valid, (x - mean) ** 2, 0).sum(0) / jnp.maximum(rows, 1)
    return Moments(rows, mean, variance)


def merge(old: Moments, new: Moments) -> Moments:
    """The moments of two batches together (Chan et al. 1979)."""
    rows = old.rows + new.rows
    share = new.rows / jnp.maximum(rows, 1)
    shift = new.mean - old.mean
    variance = (1 - share) * old.variance + share * new.variance + share * (1 - share) * shift**2
    return Moments(rows, old.mean + share * shift, variance)


def standardize(x: jax.Array, valid: jax.Array) -> jax.Array:
    _, mean, variance = moments(x, valid)
    return jnp.where(valid, (x - mean) / (jnp.sqrt(variance) + 1e-8), 0)


def explained_variance(prediction: jax.Array, target: jax.Array, valid: jax.Array) -> jax.Array:
    """1 for a perfect prediction, 0 for a constant one, and 0 if the target never varies."""
    variance = moments(target, valid).variance
    return jnp.where(
        variance > 1e-12, 1 - moments(target - prediction, valid).variance / variance, 0
    )
