"""Finding the image in an observation."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError


def split_images(obs: Any, smallest: int) -> tuple[jax.Array, list[jax.Array]]:
    """The one leaf that is images, and the others."""
    leaves = jax.tree.leaves(obs)
    rank = 4 if any(leaf.ndim == 4 for leaf in leaves) else 5  # 5 is a stack in colour.
    images = [_channels_last(leaf) for leaf in leaves if leaf.ndim == rank]
    if len(images) != 1 or min(images[0].shape[1:3]) < smallest:
        shapes = jax.tree.map(lambda leaf: leaf.shape[1:], obs)
        raise InputError(
            f"network.torso: this torso needs one image of at least {smallest}x{smallest} pixels, "
            f"and the observations have shape {shapes}; 'mlp' takes any shape"
        )
    return images[0], [leaf for leaf in leaves if leaf.ndim != rank]


def _channels_last(images: jax.Array) -> jax.Array:
    """Gymnasium's frame stack puts the frames first, and PyTorch's habit the colours."""

    def lead(channels: int, height: int, width: int) -> bool:
        side = min(height, width)
        return channels < side and (height == width or channels <= 4 or side >= 4 * channels)

    shape = images.shape[1:]
    if len(shape) == 4 and lead(max(shape[:2]), *shape[2:]):  # Frames, and then colours.
        return images.transpose(0, 3, 4, 2, 1)
    return jnp.moveaxis(images, 1, -1) if lead(*shape[:3]) else images
