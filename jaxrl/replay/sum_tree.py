"""Draws leaves in proportion to their weights, in time that grows with the log of their number."""

import jax
import jax.numpy as jnp

from jaxrl.types import Key

# From the leaves up. Each level is [pairs, 2], and holds the sums of the pairs below.
SumTree = tuple[jax.Array, ...]


def empty(leaves: int) -> SumTree:
    pairs = -(-leaves // 2)
    return (jnp.zeros((pairs, 2)), *(empty(pairs) if pairs > 1 else ()))


def weights(tree: SumTree, leaves: jax.Array) -> jax.Array:
    return tree[0][leaves // 2, leaves % 2]


def assign(tree: SumTree, leaves: jax.Array, values: jax.Array) -> SumTree:
    """A leaf that is named twice gets the larger value, so the order of writes cannot matter."""
    index, values = leaves.ravel(), values.ravel()
    values = jnp.where(index[:, None] == index, values, 0).max(1)
    return assign_distinct(tree, index, values)


def assign_distinct(tree: SumTree, leaves: jax.Array, values: jax.Array) -> SumTree:
    """Sums are taken afresh and never adjusted, so rounding errors cannot build up."""
    index, values, levels = leaves.ravel(), values.ravel(), []
    for level in tree:
        index, child = index // 2, index % 2
        levels.append(level.at[index, child].set(values))
        values = levels[-1][index].sum(-1)
    return tuple(levels)


def draw(tree: SumTree, key: Key, count: int) -> jax.Array:
    """Each level has a random number of its own, since one float32 cannot tell a million apart."""
    index = jnp.zeros(count, jnp.int32)
    for level, uniform in zip(tree[::-1], jax.random.uniform(key, (len(tree), count)), strict=True):
        index = index * 2 + goes_right(level[index], uniform)
    return index


def goes_right(pairs: jax.Array, uniform: jax.Array) -> jax.Array:
    """Which child each number in [0, 1) falls on. However sums round, it is no empty one."""
    left, right = pairs[:, 0], pairs[:, 1]
    return (uniform * (left + right) >= left) & (right > 0)
