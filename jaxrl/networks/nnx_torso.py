"""An NNX module as a linen torso."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import primitives

from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Tree
from jaxrl.networks.encoding import mode_arguments

COLLECTIONS = ("params", "batch_stats")  # Every other variable of the module goes in the second.


class NnxTorso(nn.Module):
    make: Callable[[], nnx.Module]

    @nn.compact
    def __call__(self, obs: Tree, train: bool) -> Any:
        graph, rngs, *layouts = jax.eval_shape(lambda: _split(self.make()))
        if self.is_initializing():
            self._draw_weights()
        stored: list[Tree] = [self.get_variable(name, "module", {}) for name in COLLECTIONS]
        key = self.make_rng("dropout") if train else jax.random.key(0)
        module = nnx.merge(graph, _seeded(rngs, key), *map(_filled, layouts, stored))
        module.train() if train else module.eval()
        outputs = module(obs, **mode_arguments(module, train))
        if train and (statistics := _as_dict(_split(module)[-1])):
            self.put_variable("batch_stats", "module", statistics)
        return outputs

    def _draw_weights(self) -> None:
        drawn = _reseeded(lambda: list(map(_as_dict, _split(self.make())[2:])), self.make_rng())
        if drawn[1] and not drawn[0]:
            raise InputError("network.torso: this NNX module has arrays and no nnx.Param to train")
        for name, arrays in zip(COLLECTIONS, drawn, strict=True):
            if arrays:
                self.put_variable(name, "module", arrays)


def _split(module: nnx.Module) -> tuple[Any, ...]:
    return nnx.split(module, nnx.RngState, nnx.Param, ...)


def _paths(state: nnx.State) -> list[tuple[str, ...]]:
    """Of each array, by the attributes that lead to it."""
    paths = (path for path, _ in jax.tree.leaves_with_path(nnx.to_pure_dict(state)))
    return [tuple(jax.tree_util.keystr((key,), simple=True) for key in path) for path in paths]


def _as_dict(state: nnx.State) -> Tree:
    return unflatten_dict(dict(zip(_paths(state), jax.tree.leaves(state), strict=True)))


def _filled(layout: nnx.State, arrays: Tree) -> nnx.State:
    flat = flatten_dict(arrays)
    return jax.tree.unflatten(jax.tree.structure(layout), [flat[x] for x in _paths(layout)])


def _seeded(rngs: nnx.State, key: Key) -> nnx.State:
    """A key of its own for each stream, and counts of zero."""
    leaves = [
        jax.random.split(jax.random.fold_in(key, index), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros(leaf.shape, leaf.dtype)
        for index, leaf in enumerate(jax.tree.leaves(rngs))
    ]
    return jax.tree.unflatten(jax.tree.structure(rngs), leaves)


def _reseeded(function: Callable[[], Tree], key: Key) -> Tree:
    """`function()`, with keys made from `key` in place of those that it makes from numbers.

    A factory says `nnx.Rngs(0)`, and all seeds and twin critics would start from the same weights.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    equations = program.jaxpr.eqns
    seeds = [x.outvars[0] for x in equations if x.primitive is primitives.random_seed_p]
    rest = [x for x in equations if x.primitive is not primitives.random_seed_p]
    opened = program.jaxpr.replace(invars=seeds, eqns=rest)
    keys = map(partial(jax.random.fold_in, key), range(len(seeds)))
    arrays = jax.core.eval_jaxpr(opened, program.consts, *keys)
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)
