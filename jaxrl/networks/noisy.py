"""Noisy layers (Fortunato et al. 2018): learned, factorised noise on every dense layer."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.core.types import Key, Scalar, Tree
from jaxrl.networks.network import Network

SCALES = "noise_scales"


def noisy(network: Network, scale: Scalar, but: Collection[str] = ()) -> Network:
    """Its weights get a new draw of noise whenever it is applied with a key."""

    def apply(params: Tree, *given: Tree, key: Key | None = None, **options: Any) -> Any:
        if key is not None:
            noise_key, key = jax.random.split(key)
            params = perturb(params, noise_key)
        return network.apply(params, *given, key=key, **options)

    return network._replace(
        init=lambda key: add_noise_scales(network.init(key), scale, but),
        redraw=lambda params, key: add_noise_scales(network.redraw(params, key), scale, but),
        apply=apply,
    )


def add_noise_scales(params: Tree, scale: Scalar, but: Collection[str] = ()) -> Tree:
    """A scale for each weight and bias of the dense layers, `but` those with these names."""
    weights, scales = flatten_dict(params["params"], sep="/"), {}
    for path, kernel in weights.items():
        layer = path.removesuffix("/kernel")
        if layer != path and kernel.ndim == 2 and layer.rpartition("/")[2] not in but:
            parts = (part for part in ("kernel", "bias") if f"{layer}/{part}" in weights)
            size = scale / len(kernel) ** 0.5
            scales[layer] = {p: jnp.full_like(weights[f"{layer}/{p}"], size) for p in parts}
    return params | {SCALES: scales}


def without_noise(params: Tree) -> Tree:
    return {name: x for name, x in params.items() if name != SCALES}


def perturb(params: Tree, key: Key) -> Tree:
    """The params with one draw of their noise. Those without noise scales are unchanged."""
    if SCALES not in params:
        return params
    weights = flatten_dict(params["params"], sep="/")
    for index, (layer, scales) in enumerate(sorted(params[SCALES].items())):
        inputs, outputs = scales["kernel"].shape
        normal = jax.random.normal(jax.random.fold_in(key, index), (inputs + outputs,))
        # The barrier keeps XLA from drawing these again for each weight of the product.
        factors = jax.lax.optimization_barrier(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)))
        noise = {"kernel": jnp.outer(factors[:inputs], factors[inputs:]), "bias": factors[inputs:]}
        for part, scale in scales.items():
            weights[f"{layer}/{part}"] += scale * noise[part]
    return params | {"params": unflatten_dict(weights, sep="/")}
