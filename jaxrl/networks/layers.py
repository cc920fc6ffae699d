"""Layers in the forms that XLA runs fast. A deterministic GPU is slow at scatters and loops."""

from functools import reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.fusion import unfused

POWER_ITERATIONS = 5
FEW_ROWS, MANY_WEIGHTS = 64, 2**20


def dense_product(x: jax.Array, kernel: jax.Array, axes: Any, **options: Any) -> jax.Array:
    """The `dot_general` of a dense layer on [N, inputs], summed in float32."""
    if len(x) <= FEW_ROWS and kernel.size >= MANY_WEIGHTS and x.dtype == jnp.float32:
        # In the usual order, a CPU spends as long on rearranging the kernel as on multiplying.
        x, axes = unfused(jnp.transpose, x), (((0,), (0,)), ((), ()))
    return lax.dot_general(x, kernel, axes, **options, preferred_element_type=jnp.float32)


def max_pool(images: jax.Array, size: int, stride: int) -> jax.Array:
    """As flax's with "SAME" padding, by maxima of strided slices."""
    for axis in (1, 2):
        windows = -(-images.shape[axis] // stride)
        span = (windows - 1) * stride + 1
        extra = span + size - 1 - images.shape[axis]
        widths = [(extra // 2, extra - extra // 2) if x == axis else (0, 0) for x in range(4)]
        padded = jnp.pad(images, widths, constant_values=-jnp.inf)
        slices = (lax.slice_in_dim(padded, x, x + span, stride, axis) for x in range(size))
        images = reduce(lambda best, x: jnp.where(x > best, x, best), slices)
    return images


class Embed(nn.Embed):
    """Looks up by a product with one-hot rows."""

    def __call__(self, inputs: jax.Array) -> jax.Array:
        chosen = jax.nn.one_hot(inputs, self.num_embeddings)
        return jnp.matmul(chosen, self.embedding, precision="highest")


def spectrally_normalized(weights: jax.Array) -> jax.Array:
    """Over their largest singular value (Miyato et al. 2018)."""
    matrix = weights.reshape(-1, weights.shape[-1])  # Of a convolution, a row for each input.
    fixed, v = lax.stop_gradient(matrix), jnp.ones(matrix.shape[1])
    for _ in range(POWER_ITERATIONS):
        v = fixed @ v @ fixed
        v /= jnp.linalg.norm(v)
    return weights / jnp.linalg.norm(matrix @ v)
