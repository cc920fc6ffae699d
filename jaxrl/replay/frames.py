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
    stack = [frames.newest[place] for place in places]
    if depth != 4 or frames.newest.dtype != jnp.uint8:
        return jnp.stack(stack, -1)
    # A CPU builds words four times as fast as it interleaves bytes.
    words = sum(frame.astype(jnp.uint32) << 8 * index for index, frame in enumerate(stack))
    return jax.lax.bitcast_convert_type(words, jnp.uint8)
