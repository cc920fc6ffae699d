"""Starting a network from another run's layers, and holding its torso still."""

from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Tree
from jaxrl.networks.network import BATCH_STATS, SEEN, Network

STATISTICS = (SEEN, BATCH_STATS)
ACTING_TORSOS = ("torso", "actor_torso")
# The names that the agents give to one kind of layer, in the order in which they are tried.
KINDS = (
    (*ACTING_TORSOS, "critic_torso", "torsos_0", "torsos_1"),
    ("actor_memory", "q_memory", "critic_memory"),
)


def adopt(params: Tree, weights: Tree) -> Tree:
    """A network's params, with each layer that fits taken from an agent's weights."""
    networks = list(_networks(weights))
    theirs = {name: layer for network in networks for name, layer in network["params"].items()}
    statistics = {
        name: x for network in networks for name, x in network.get(BATCH_STATS, {}).items()
    }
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
    if SEEN in params and networks:
        if _shapes(networks[0][SEEN]) != _shapes(params[SEEN]):
            raise InputError("init_from: that run normalises observations of another shape")
        params = params | {SEEN: networks[0][SEEN]}
    return params | {"params": layers} | ({BATCH_STATS: running} if running else {})


def transferred(first_weights: Tree, freeze: bool, network: Network) -> Network:
    """`first_weights` is None where a checkpoint will give them."""
    if first_weights is not None:
        init = network.init
        network = network._replace(init=lambda key: adopt(init(key), first_weights))
    return _frozen(network) if freeze else network


def _frozen(network: Network) -> Network:
    """A critic's own torso goes on learning. No statistics change, and no weight decay applies."""

    def with_torsos(params: Tree, source: Tree) -> Tree:
        torsos = {name: x for name, x in source["params"].items() if name in ACTING_TORSOS}
        return params | {"params": params["params"] | jax.lax.stop_gradient(torsos)}

    def after_step(old: Tree, new: Tree, *batch: Tree) -> Tree:
        return with_torsos(new, old) | {name: old[name] for name in STATISTICS if name in old}

    return network._replace(
        apply=lambda params, *given, **more: network.apply(
            with_torsos(params, params), *given, **more
        ),
        observe=lambda params, obs, valid: params,
        learning=lambda params, key: params,
        after_step=after_step,
        redraw=lambda params, key: after_step(params, network.redraw(params, key)),
    )


def _networks(weights: Tree) -> Iterator[Tree]:
    if isinstance(weights, Mapping):
        if "params" in weights:
            yield weights
        else:
            for part in weights.values():
                yield from _networks(part)


def _shapes(tree: Tree) -> Tree:
    return jax.tree.map(jnp.shape, tree)
