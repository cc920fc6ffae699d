"""Stacks of frames kept on the device, so that only the newest frame comes from the host."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import ArraySpec
from jaxrl.envs.host.emulators import Fields


def newest_specs(stack: ArraySpec) -> dict[str, ArraySpec]:
    return {"obs": ArraySpec(stack.shape[:-1], stack.dtype), "refilled": ArraySpec((), np.bool_)}


def newest(stacks: np.ndarray, first: np.ndarray) -> Fields:
    """A lost life keeps the stack, so not every `first` refills it."""
    refilled = np.zeros_like(first)
    for slot in np.flatnonzero(first):
        refilled[slot] = (stacks[slot] == stacks[slot, ..., -1:]).all()
    return {"obs": stacks[..., -1], "refilled": refilled}


@jax.jit
def push(stacks: jax.Array, frames: jax.Array, refilled: jax.Array) -> jax.Array:
    # On a CPU, shifting the flat bytes is three times as fast as joining along the last axis.
    flat = stacks.reshape(refilled.size, -1)
    shifted = jnp.pad(flat[:, 1:], [(0, 0), (0, 1)]).reshape(stacks.shape)
    refilled = refilled.reshape(refilled.shape + (1,) * (stacks.ndim - refilled.ndim))
    on_top = jnp.arange(stacks.shape[-1]) == stacks.shape[-1] - 1
    return jnp.where(refilled | on_top, frames[..., None], shifted)
