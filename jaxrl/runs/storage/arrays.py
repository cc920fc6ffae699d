"""States as flat dicts of NumPy arrays, which name no device and no class."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree

Arrays = dict[str, np.ndarray]
Items = dict[str, Arrays]  # "policy", "learner" and "environments".
Shapes = dict[str, tuple[int, ...]]


def named_leaves(tree: Tree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path({"": tree})
    return {
        jax.tree_util.keystr(path, simple=True, separator=".")[1:] or "value": leaf
        for path, leaf in leaves
    }


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def to_arrays(tree: Tree) -> Arrays:
    return {name: np.asarray(_raw(leaf)) for name, leaf in named_leaves(tree).items()}


def check_fit(found: Shapes, wanted: Shapes) -> None:
    misfit = "the checkpoint does not fit this agent and network"
    if odd := sorted(wanted.keys() ^ found.keys()):
        raise InputError(f"{misfit}: see {odd[0]}")
    for name, shape in wanted.items():
        if found[name] != shape:
            raise InputError(f"{misfit}: {name} has shape {found[name]} there and {shape} here")


def from_arrays(arrays: Arrays, like: Tree, axes: tuple[int, ...] = ()) -> Tree:
    """Rebuilds a tree shaped as `like`, but for the leading `axes`."""
    wanted = named_leaves(like)
    leaves = {name: jnp.array(array) for name, array in arrays.items()}
    for name in leaves.keys() & wanted.keys():
        if _is_key(wanted[name]):
            leaves[name] = jax.random.wrap_key_data(leaves[name])
    check_fit(
        {name: leaf.shape for name, leaf in leaves.items()},
        {name: (*axes, *spec.shape) for name, spec in wanted.items()},
    )
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in wanted])


def replica(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def fingerprint(params: Tree) -> str:
    """The SHA-256 of the weights' bytes, in the order of the tree's leaves."""
    digest = hashlib.sha256()
    for leaf in to_arrays(params).values():
        digest.update(leaf.tobytes())
    return digest.hexdigest()
