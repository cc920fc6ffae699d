"""Draws leaves in proportion to their weights, in time that grows with the log of their number."""

import jax
import jax.numpy as jnp

from jaxrl.types import Key

FAN_OUT = 16

# From the leaves up. Each level is [nodes, FAN_OUT], and holds the sums of the rows below.
SumTree = tuple[jax.Array, ...]


def empty(leaves: int) -> SumTree:
    nodes = -(-leaves // FAN_OUT)
    return (jnp.zeros((nodes, FAN_OUT)), *(empty(nodes) if nodes > 1 else ()))


def weights(tree: SumTree, leaves: jax.Array) -> jax.Array:
    return tree[0][leaves // FAN_OUT, leaves % FAN_OUT]


def assign(tree: SumTree, leaves: jax.Array, values: jax.Array) -> SumTree:
    """A leaf that is named twice gets the larger value, so the order of writes cannot matter."""
    index, values = leaves.ravel(), values.ravel()
    values = jnp.where(index[:, None] == index, values, 0).max(1)
    return assign_distinct(tree, index, values)


def assign_distinct(tree: SumTree, leaves: jax.Array, values: jax.Array) -> SumTree:
    """Sums are taken afresh and never adjusted, so rounding errors cannot build up."""
    index, values, levels = leaves.ravel(), values.ravel(), []
    for level in tree:
        index, child = index // FAN_OUT, index % FAN_OUT
        levels.append(level.at[index, child].set(values))
        values = levels[-1][index].sum(-1)
    return tuple(levels)


def draw(tree: SumTree, key: Key, count: int) -> jax.Array:
    """Each level has a random number of its own, since one float32 cannot tell a million apart."""
    index = jnp.zeros(count, jnp.int32)
    for level, uniform in zip(tree[::-1], jax.random.uniform(key, (len(tree), count)), strict=True):
        index = index * FAN_OUT + choose(level[index], uniform)
    return index


def choose(children: jax.Array, uniform: jax.Array) -> jax.Array:
    """The child that each number in [0, 1] falls on. However sums round, it is no empty one."""
    sums = children.cumsum(-1)
    reached = (sums > uniform[:, None] * sums[:, -1:]) & (children > 0)
    return jnp.where(reached.any(-1), reached.argmax(-1), children.argmax(-1))
