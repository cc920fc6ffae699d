"""Observations as a torso takes them: bytes scaled to [0, 1], or all standardised."""

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.moments import Moments
from jaxrl.core.types import Scalar, Tree


def select(obs: Tree, names: tuple[str, ...] | None) -> Tree:
    if names is None:
        return obs
    if not isinstance(obs, dict):
        raise InputError("network.observes needs observations that are a dictionary")
    if odd := [name for name in names if name not in obs]:
        raise InputError(f"network.observes: {unknown('observation', odd[0], obs)}")
    return {name: obs[name] for name in names}


def scale(obs: jax.Array) -> jax.Array:
    return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs


def normalize(obs: jax.Array, seen: Moments, pooled_variance: float) -> jax.Array:
    """Zero until something has been seen, so that the first rollout is random play."""
    rows, mean, variance = jax.lax.stop_gradient(seen)
    # Most pixels never vary, and one grey level of change there should not look large.
    floor: Scalar
    floor, limit = (1.0, 5.0) if obs.dtype == jnp.uint8 else (1e-8, 10.0)
    if pooled_variance and obs.dtype == jnp.uint8:
        # A sprite then looks much the same where it is seldom seen, and clipping can spare it.
        floor, limit = floor + pooled_variance * variance.mean(), 20.0
    gain = jnp.where(rows > 0, jax.lax.rsqrt(variance + floor), 0)
    return jnp.clip((obs - mean) * gain, -limit, limit)
