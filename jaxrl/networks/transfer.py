"""Starting a model from another run's layers, and holding its torso still."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp

from jaxrl.errors import InputError
from jaxrl.types import Tree

ACTING_TORSOS = ("torso", "actor_torso")
# The names that the agents give to one kind of layer, in the order in which they are tried.
KINDS = (
    (*ACTING_TORSOS, "critic_torso", "torsos_0", "torsos_1"),
    ("actor_memory", "q_memory", "critic_memory"),
)


def adopt(params: Tree, weights: Tree) -> Tree:
    """A model's params, with each layer that fits taken from an agent's weights."""
    models = list(_models(weights))
    theirs = {name: layer for model in models for name, layer in model["params"].items()}
    layers = dict(params["params"])
    for name, layer in layers.items():
        names = [name, *next((kind for kind in KINDS if name in kind), ())]
        fitting = [theirs[n] for n in names if n in theirs and _shapes(theirs[n]) == _shapes(layer)]
        if fitting:
            layers[name] = fitting[0]
        elif name in ACTING_TORSOS:
            raise InputError("init_from: that run's torso has other shapes; are its observations?")
    if "seen" in params and models:
        if _shapes(models[0]["seen"]) != _shapes(params["seen"]):
            raise InputError("init_from: that run normalises observations of another shape")
        params = params | {"seen": models[0]["seen"]}
    return params | {"params": layers}


def frozen(layers: Tree) -> Tree:
    """A critic's own torso goes on learning."""
    held = {name: jax.lax.stop_gradient(layers[name]) for name in ACTING_TORSOS if name in layers}
    return layers | held


def _models(weights: Tree) -> Iterator[Tree]:
    if isinstance(weights, Mapping):
        if "params" in weights:
            yield weights
        else:
            for part in weights.values():
                yield from _models(part)


def _shapes(tree: Tree) -> Tree:
    return jax.tree.map(jnp.shape, tree)
