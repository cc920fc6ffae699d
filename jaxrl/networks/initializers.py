"""First weights as other libraries draw them, in place of the layers' own orthogonal ones."""

import math
from typing import Literal

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.core.types import Key, Tree

Initializer = Literal["orthogonal", "glorot", "fan_in"]


def redrawn(weights: Tree, initializer: Initializer, key: Key) -> Tree:
    """glorot is TensorFlow's default, and leaves the heads small. fan_in is PyTorch's."""
    flat = flatten_dict(weights)
    layers = sorted(path[:-1] for path in flat if path[-1] == "kernel")
    for index, layer in enumerate(layers):
        kernel_key, bias_key = jax.random.split(jax.random.fold_in(key, index))
        kernel, bias = (*layer, "kernel"), (*layer, "bias")
        shape = flat[kernel].shape
        if initializer == "glorot" and "torso" in layer[0]:
            flat[kernel] = jax.nn.initializers.glorot_uniform()(kernel_key, shape)
        elif initializer == "fan_in":
            bound = math.prod(shape[:-1]) ** -0.5
            flat[kernel] = jax.random.uniform(kernel_key, shape, minval=-bound, maxval=bound)
            if bias in flat:
                flat[bias] = jax.random.uniform(bias_key, shape[-1:], minval=-bound, maxval=bound)
    return unflatten_dict(flat)
