"""A replay buffer's rows, moved between the device and the disk a slice at a time.

Orbax takes twice an array's memory to save or restore it, which a full buffer cannot spare.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Progress, Tree
from jaxrl.replay.buffer import Rows
from jaxrl.runs.process.allocator import keeping_nothing
from jaxrl.runs.storage.arrays import Arrays, check_fit, named_leaves, to_arrays

SLICE_BYTES = 60_000_000

Slices = Sequence[Callable[[], Arrays]]  # Each is read only when it is called.


def _is_rows(node: Tree) -> bool:
    return isinstance(node, Rows)


def without_rows(tree: Tree) -> Tree:
    return jax.tree.map(lambda node: None if _is_rows(node) else node, tree, is_leaf=_is_rows)


def only_rows(tree: Tree) -> Tree:
    return jax.tree.map(lambda node: node if _is_rows(node) else None, tree, is_leaf=_is_rows)


def with_rows(tree: Tree, rows: Tree) -> Tree:
    """The inverse of `without_rows` and `only_rows`."""
    return jax.tree.map(
        lambda own, other: other if own is None else own,
        rows,
        tree,
        is_leaf=lambda node: node is None or _is_rows(node),
    )


def cut(tree: Tree, axis: int, fetch: Callable[[Tree], Arrays] = to_arrays) -> Slices:
    """Slices of the rows in a tree whose leaves lead with that many vmapped axes.

    Each slice has the same share of every leaf. `fetch` brings the wanted replicas to the host.
    """
    leaves = named_leaves(only_rows(tree))
    count = -(-sum(leaf.nbytes for leaf in leaves.values()) // SLICE_BYTES)
    # Independent learners' buffers can be cut only between the learners.
    count = min(count, max((leaf.shape[axis] for leaf in leaves.values()), default=0))

    def read(index: int) -> Arrays:
        parts = {}
        for name, leaf in leaves.items():
            start, end = (leaf.shape[axis] * i // count for i in (index, index + 1))
            if end > start:
                parts[name] = lax.dynamic_slice_in_dim(leaf, start, end - start, axis)
        return fetch(parts)

    return [partial(read, index) for index in range(count)]


@partial(jax.jit, donate_argnums=0, static_argnums=3)
def _paste(whole: jax.Array, part: jax.Array, start: int, axis: int) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(whole, part, start, axis)


@keeping_nothing()
def join(tree: Tree, like: Tree, axes: tuple[int, ...], slices: Slices, progress: Progress) -> Tree:
    """Gives a tree its rows back. `like` has their shapes, but for the leading `axes`."""
    wanted, axis = named_leaves(only_rows(like)), len(axes)
    leaves = {name: jnp.zeros((*axes, *x.shape), x.dtype) for name, x in wanted.items()}
    found: dict[str, tuple[int, ...]] = {}
    for done, read in enumerate(slices, start=1):
        for name, part in read().items():
            start = found.get(name, (0,))[0]
            found[name] = (start + part.shape[axis], *part.shape[axis + 1 :])
            if name in wanted and found[name][1:] == wanted[name].shape[1:]:
                leaves[name] = _paste(leaves[name], part, start, axis).block_until_ready()
        progress(done, len(slices))
    check_fit(found, {name: x.shape for name, x in wanted.items()})
    rows = jax.tree.unflatten(jax.tree.structure(only_rows(like)), leaves.values())
    return with_rows(tree, rows)
