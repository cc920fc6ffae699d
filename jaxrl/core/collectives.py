"""Work that is split across the devices of one agent. On one device, none of it does anything."""

import jax
from jax import lax

from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Tree

AXIS = "shards"


def devices() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[AXIS] if AXIS in mesh.manual_axes else 1


def own_part(tree: Tree, axis: int = 0) -> Tree:
    """This device's share of what every device has whole."""

    def part(x: jax.Array) -> jax.Array:
        size, rest = divmod(x.shape[axis], devices())
        if rest:
            raise InputError(
                f"a batch of {x.shape[axis]} cannot be split over {devices()} devices: "
                "change agent.batch_size, agent.num_minibatches or --devices"
            )
        return lax.dynamic_slice_in_dim(x, lax.axis_index(AXIS) * size, size, axis)

    return jax.tree.map(part, tree) if devices() > 1 else tree


def own_key(key: Key) -> Key:
    return jax.random.fold_in(key, lax.axis_index(AXIS)) if devices() > 1 else key


def joined(tree: Tree) -> Tree:
    """Every device's share, along the first axis."""
    return lax.all_gather(tree, AXIS, tiled=True) if devices() > 1 else tree


def mean(tree: Tree) -> Tree:
    return lax.pmean(tree, AXIS) if devices() > 1 else tree
