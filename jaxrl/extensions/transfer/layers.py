"""Starting a model from another run's layers, and holding its torso still."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree
from jaxrl.networks.model import BATCH_STATS, SEEN, Model

STATISTICS = (SEEN, BATCH_STATS)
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
    statistics = {name: x for model in models for name, x in model.get(BATCH_STATS, {}).items()}
    layers, running = dict(params["params"]), dict(params.get(BATCH_STATS, {}))
    for name, layer in layers.items():
        names = [name, *next((kind for kind in KINDS if name in kind), ())]
        fitting = [n for n in names if n in theirs and _shapes(theirs[n]) == _shapes(layer)]
        if fitting:
            layers[name] = theirs[fitting[0]]
            if name in running:
                running[name] = statistics[fitting[0]]
        elif name in ACTING_TORSOS:
            raise InputError("init_from: that run's torso has other shapes; are its observations?")
    if SEEN in params and models:
        if _shapes(models[0][SEEN]) != _shapes(params[SEEN]):
            raise InputError("init_from: that run normalises observations of another shape")
        params = params | {SEEN: models[0][SEEN]}
    return params | {"params": layers} | ({BATCH_STATS: running} if running else {})


def transferred(first_weights: Tree, freeze: bool, model: Model) -> Model:
    """`first_weights` is None where a checkpoint will give them."""
    if first_weights is not None:
        init = model.init
        model = model._replace(init=lambda key: adopt(init(key), first_weights))
    return _frozen(model) if freeze else model


def _frozen(model: Model) -> Model:
    """A critic's own torso goes on learning. No statistics change, and no weight decay applies."""

    def with_torsos(params: Tree, source: Tree) -> Tree:
        torsos = {name: x for name, x in source["params"].items() if name in ACTING_TORSOS}
        return params | {"params": params["params"] | jax.lax.stop_gradient(torsos)}

    def after_step(old: Tree, new: Tree, *batch: Tree) -> Tree:
        return with_torsos(new, old) | {name: old[name] for name in STATISTICS if name in old}

    return model._replace(
        apply=lambda params, *given, **more: model.apply(
            with_torsos(params, params), *given, **more
        ),
        observe=lambda params, obs, valid: params,
        learning=lambda params, key: params,
        after_step=after_step,
    )


def _models(weights: Tree) -> Iterator[Tree]:
    if isinstance(weights, Mapping):
        if "params" in weights:
            yield weights
        else:
            for part in weights.values():
                yield from _models(part)


def _shapes(tree: Tree) -> Tree:
    return jax.tree.map(jnp.shape, tree)
