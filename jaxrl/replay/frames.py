"""Stacks of frames, stored a frame at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Frames(NamedTuple):
    newest: jax.Array
    refilled: jax.Array  # The stack is all copies of `newest`, as after a reset.


def unstack(stacks: jax.Array) -> Frames:
    """From [N, ..., depth]. A lost life keeps the stack, so not every `first` refills it."""
    same = stacks == stacks[..., -1:]
    return Frames(stacks[..., -1], same.all(tuple(range(1, stacks.ndim))))


def restack(frames: Frames, place: jax.Array, num_envs: int, depth: int) -> jax.Array:
    """The stacks at these places in a ring, where that many environments take turns."""
    places = [place]
    for _ in range(depth - 1):
        before = (places[0] - num_envs) % len(frames.newest)
        places.insert(0, jnp.where(frames.refilled[places[0]], places[0], before))
    return jnp.stack([frames.newest[place] for place in places], -1)
