"""Draws leaves in proportion to their weights, in time that grows with the log of their number.

A tree is one array. Node 1 is its root, node i is the sum of nodes 2i and 2i + 1, and the second
half is the leaves.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import Key


def empty(leaves: int) -> jax.Array:
    return jnp.zeros(2 << (leaves - 1).bit_length())


def _depth(tree: jax.Array) -> int:
    return len(tree).bit_length() - 2


def weights(tree: jax.Array, leaves: jax.Array) -> jax.Array:
    return tree[len(tree) // 2 + leaves]


def _set_to_largest(tree: jax.Array, nodes: jax.Array, values: jax.Array) -> jax.Array:
    """By min and max, since a deterministic GPU takes plain writes that may repeat one by one."""
    # Unless the values are read first, XLA copies the tree to read them from.
    tree, values = lax.optimization_barrier((tree, values))
    return tree.at[nodes].min(0).at[nodes].max(values)


def assign(tree: jax.Array, leaves: jax.Array, values: jax.Array) -> jax.Array:
    """A leaf that is named twice gets the larger value, so the order of writes cannot matter."""
    nodes = len(tree) // 2 + leaves
    tree = _set_to_largest(tree, nodes, values)

    # Sums are taken afresh and never adjusted, so rounding errors cannot build up.
    def add_up(level: jax.Array, tree: jax.Array) -> jax.Array:
        parents = nodes >> (level + 1)
        sums = tree[2 * parents] + tree[2 * parents + 1]
        if on_cpu():  # One pass will do: a parent named twice has one sum.
            return tree.at[parents].set(sums)
        return _set_to_largest(tree, parents, sums)

    # A GPU launches straight code as one graph, and each turn of a loop on its own.
    return lax.fori_loop(0, _depth(tree), add_up, tree, unroll=not on_cpu())


def draw(tree: jax.Array, key: Key, count: int) -> jax.Array:
    """Each level has a random number of its own, since one float32 cannot tell a million apart."""

    def descend(nodes: jax.Array, uniform: jax.Array) -> tuple[jax.Array, None]:
        return 2 * nodes + goes_right(tree[2 * nodes], tree[2 * nodes + 1], uniform), None

    uniforms = jax.random.uniform(key, (_depth(tree), count))
    leaves, _ = lax.scan(descend, jnp.ones(count, jnp.int32), uniforms, unroll=not on_cpu())
    return leaves - len(tree) // 2


def goes_right(left: jax.Array, right: jax.Array, uniform: jax.Array) -> jax.Array:
    """Which child a number in [0, 1) falls on. However sums round, it is no empty one."""
    return (uniform * (left + right) >= left) & (right > 0)
