"""States as flat dicts of NumPy arrays, which name no device and no class."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import InputError
from jaxrl.training import Loop
from jaxrl.types import Progress, TrainState, Tree

Arrays = dict[str, np.ndarray]
Items = dict[str, Arrays]  # "policy", "learner" and "environments".


def _named_leaves(tree: Tree) -> dict[str, Any]:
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
    return {name: np.asarray(_raw(leaf)) for name, leaf in _named_leaves(tree).items()}


def from_arrays(arrays: Arrays, like: Tree, axes: tuple[int, ...] = ()) -> Tree:
    """Rebuilds a tree shaped as `like`, but for the leading `axes`."""
    wanted = _named_leaves(like)
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise InputError(f"the checkpoint does not fit this agent and network: see {odd[0]}")
    leaves = []
    for name, spec in wanted.items():
        leaf = jnp.array(arrays[name])
        leaf = jax.random.wrap_key_data(leaf) if _is_key(spec) else leaf
        if leaf.shape != (*axes, *spec.shape):
            raise InputError(
                f"the checkpoint does not fit this agent and network: {name} has shape "
                f"{leaf.shape} there and {(*axes, *spec.shape)} here"
            )
        leaves.append(leaf)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _learner(state: TrainState) -> Tree:
    # `step` follows from `updates`, and an environment's state may be no more than a handle.
    return {name: x for name, x in state._asdict().items() if name not in ("env", "step")}


def pack(loop: Loop, state: TrainState) -> Items:
    """A state's items, with whatever vmapped axes it has."""
    policy = loop.agent.policy
    for _ in state.updates.shape:
        policy = jax.vmap(policy) if jax.tree.leaves(state.agent) else policy
    return {
        "policy": to_arrays(policy(state.agent)),
        "learner": to_arrays(_learner(state)),
        "environments": to_arrays(loop.env.snapshot(state.env)),
    }


def unpack(loop: Loop, like: TrainState, items: Items, progress: Progress) -> TrainState:
    axes = items["learner"]["updates"].shape
    learner = from_arrays(items["learner"], _learner(like), axes)
    snapshot = items["environments"]
    if snapshot.keys() == _named_leaves(like.env).keys():
        snapshot = from_arrays(snapshot, like.env, axes)
    env = loop.env.restore(snapshot, progress)
    return TrainState(**learner, env=env, step=loop.steps_after(learner["updates"]))


def fingerprint(params: Tree) -> str:
    """The SHA-256 of the weights' bytes, in the order of the tree's leaves."""
    digest = hashlib.sha256()
    for leaf in to_arrays(params).values():
        digest.update(leaf.tobytes())
    return digest.hexdigest()
