"""Noisy layers (Fortunato et al. 2018): learned, factorised noise on every dense layer."""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.core.types import Key, Tree

INITIAL_SCALE = 0.5  # Over the root of a layer's inputs.


def add_noise_scales(params: Tree) -> Tree:
    """A model's params, with a scale for each weight and bias of its dense layers."""
    weights, scales = flatten_dict(params["params"], sep="/"), {}
    for path, kernel in weights.items():
        if path.endswith("/kernel") and kernel.ndim == 2:
            layer, scale = path.removesuffix("/kernel"), INITIAL_SCALE / len(kernel) ** 0.5
            parts = (part for part in ("kernel", "bias") if f"{layer}/{part}" in weights)
            scales[layer] = {p: jnp.full_like(weights[f"{layer}/{p}"], scale) for p in parts}
    return params | {"noise_scales": scales}


def perturb(params: Tree, key: Key) -> Tree:
    """The params with one draw of their noise. Those without noise scales are unchanged."""
    if "noise_scales" not in params:
        return params
    weights = flatten_dict(params["params"], sep="/")
    for index, (layer, scales) in enumerate(sorted(params["noise_scales"].items())):
        inputs, outputs = scales["kernel"].shape
        normal = jax.random.normal(jax.random.fold_in(key, index), (inputs + outputs,))
        # The barrier keeps XLA from drawing these again for each weight of the product.
        factors = jax.lax.optimization_barrier(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)))
        noise = {"kernel": jnp.outer(factors[:inputs], factors[inputs:]), "bias": factors[inputs:]}
        for part, scale in scales.items():
            weights[f"{layer}/{part}"] += scale * noise[part]
    return params | {"params": unflatten_dict(weights, sep="/")}
