"""Stacks of frames, stored a frame at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Frames(NamedTuple):
    newest: jax.Array
    refilled: jax.Array  # The stack is all copies of `newest`, as after a reset.


def unstack(stacks: jax.Array) -> Frames:
    """From [T, B, ..., depth]. A lost life keeps the stack, so not every `first` refills it."""
    same = stacks == stacks[..., -1:]
    return Frames(stacks[..., -1], same.all(tuple(range(2, stacks.ndim))))


def restack(frames: Frames, row: jax.Array, env: jax.Array, depth: int) -> jax.Array:
    """The stacks at these places in a ring of frames."""
    rows = [row]
    for _ in range(depth - 1):
        before = (rows[0] - 1) % len(frames.newest)
        rows.insert(0, jnp.where(frames.refilled[rows[0], env], rows[0], before))
    return jnp.stack([frames.newest[row, env] for row in rows], -1)
