"""Many arrays as one of bytes, since each transfer to or from a GPU has a fixed cost."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.core.types import Tree


def _places(like: Tree) -> Iterator[tuple[Any, slice]]:
    start = 0
    for leaf in jax.tree.leaves(like):
        end = start + math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize
        yield leaf, slice(start, end)
        start = end


def packed_size(like: Tree) -> int:
    return max((place.stop for _, place in _places(like)), default=0)


def pack(tree: Tree) -> jax.Array:
    def as_bytes(x: jax.Array) -> jax.Array:
        return x.astype(jnp.uint8) if x.dtype == bool else lax.bitcast_convert_type(x, jnp.uint8)

    return jnp.concatenate([as_bytes(jnp.asarray(x)).ravel() for x in jax.tree.leaves(tree)])


def unpack(data: jax.Array, like: Tree) -> Tree:
    def read(leaf: Any, place: slice) -> jax.Array:
        if leaf.dtype == bool:
            return data[place].reshape(leaf.shape) != 0
        width = np.dtype(leaf.dtype).itemsize
        each = data[place].reshape(*leaf.shape, *[width] * (width > 1))
        return lax.bitcast_convert_type(each, leaf.dtype)

    return jax.tree.unflatten(jax.tree.structure(like), [read(*x) for x in _places(like)])


def views(data: np.ndarray, like: Tree) -> Tree:
    """On the host, the arrays within the last axis of `data`, to read or to write."""
    axes = data.shape[:-1]
    parts = [data[..., at].view(x.dtype).reshape((*axes, *x.shape)) for x, at in _places(like)]
    return jax.tree.unflatten(jax.tree.structure(like), parts)
