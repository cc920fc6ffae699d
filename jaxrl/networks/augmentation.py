"""Random changes to images that leave their meaning alone (Kostrikov et al. 2021)."""

import jax
import jax.numpy as jnp

from jaxrl.core.types import Key, Scalar
from jaxrl.networks.conv import windows


def shifted(images: jax.Array, shift: int, key: Key, edges: bool = False) -> jax.Array:
    """Each by its own offset. Where it has gone are zeros, or else its `edges` drawn out."""
    count, height, width = images.shape[:3]
    offsets = jax.random.randint(key, (count, 2), 0, 2 * shift + 1)
    corners, x = jnp.column_stack([jnp.arange(count), offsets]), jax.lax.collapse(images, 3)
    if edges:
        x = jnp.pad(x, [(0, 0), (shift, shift), (shift, shift), (0, 0)], "edge")
    return windows(x, corners, (height, width), 0 if edges else shift).reshape(images.shape)


def brightened(images: jax.Array, deviation: Scalar, key: Key) -> jax.Array:
    """Each by its own factor. Bytes stay bytes, by which a network knows to scale them."""
    normal = jax.random.normal(key, (len(images), *[1] * (images.ndim - 1)))
    x = images * (1 + deviation * normal.clip(-2, 2))
    return (x.round().clip(0, 255) if images.dtype == jnp.uint8 else x).astype(images.dtype)
