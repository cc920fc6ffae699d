"""A convolutional generator and critic, after Radford et al. 2016. Pictures come and go flat."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.conv import Conv

BRIGHTNESS, WIDEST = 8, 0.15  # In logits, and in halves of the picture.
# Small, so that the blobs take what moves. At 1, the convolutions add a second ball or paddle.
CONVOLUTION_GAIN = 0.08


def _activate(x: jax.Array) -> jax.Array:
    return nn.leaky_relu(x, 0.2)


def _hidden(x: jax.Array, size: int) -> jax.Array:
    return _activate(nn.LayerNorm(use_scale=False, use_bias=False)(nn.Dense(size)(x)))


def _doubled(x: jax.Array, features: int) -> jax.Array:
    """A transposed 4x4 convolution with a stride of 2: from n pixels a side to 2n - 2."""
    count, rows, columns, _ = (x := Conv(4 * features, 2)(x)).shape
    x = x.reshape(count, rows, columns, 2, -1).swapaxes(2, 3)
    return x.reshape(count, 2 * rows, 2 * columns, features)


class Blobs(nn.Module):
    """Gaussian spots whose places are outputs, after Epstein et al. 2022.

    Convolutions can move a small thing only by fading it out here and in there, which gives
    pictures with two of it or none.
    """

    shape: tuple[int, ...]
    count: int

    @nn.compact
    def __call__(self, code: jax.Array, noise: jax.Array) -> jax.Array:
        *sides, channels = self.shape
        # A tenth, so that a step of Adam moves a blob by less than its own size.
        x = 0.1 * nn.Dense(self.count * (4 + channels))(code).reshape(len(code), self.count, -1)
        # At first they are side by side, at any height. One that always begins in the same wrong
        # place is put out before it finds anything to draw.
        down, across = jnp.eye(2, 4 + channels)
        columns = jnp.arcsin(jnp.linspace(-0.8, 0.8, self.count)) / 2
        x += self.param("usual", lambda _: jnp.outer(columns, across))
        x += 0.5 * nn.Dense(self.count, use_bias=False)(noise)[..., None] * down
        profiles = []
        for axis, side in enumerate(sides):
            gaps = jnp.linspace(-1, 1, side) - jnp.sin(2 * x[..., axis, None])
            radius = WIDEST * nn.sigmoid(2 * x[..., 2 + axis, None])
            profiles.append(jnp.exp(-((gaps / radius) ** 2)))
        return jnp.einsum("nbh,nbw,nbc->nhwc", *profiles, BRIGHTNESS * (1 + x[..., 4:]))


class ConvGenerator(nn.Module):
    """Gives a logit for each pixel."""

    shape: tuple[int, ...]
    width: int
    filters: int
    blobs: int

    @nn.compact
    def __call__(self, noise: jax.Array) -> jax.Array:
        height, width, channels = self.shape
        rows, columns = (math.ceil((side + 6) / 4) for side in (height, width))
        code = _hidden(_hidden(noise, self.width), self.width)
        x = _hidden(code, rows * columns * 2 * self.filters).reshape(len(code), rows, columns, -1)
        x = _doubled(_activate(_doubled(x, self.filters)), channels)[:, :height, :width]
        x = CONVOLUTION_GAIN * x - 1  # Dark at first, since the blobs only add light.
        return (x + Blobs(self.shape, self.blobs)(code, noise)).reshape(len(x), -1)


class ConvCritic(nn.Module):
    shape: tuple[int, ...]
    width: int
    filters: int

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        x = pictures.reshape(-1, *self.shape)
        for filters in (self.filters, 2 * self.filters):
            x = _activate(Conv(filters, 4, 2, padding=2)(x))
        # What a small thing looks like, and how many there are, does not depend on its place.
        anywhere = jnp.concatenate([x.max((1, 2)), x.sum((1, 2)) / x.shape[1]], -1)
        x = nn.Dense(self.width // 2)(x.reshape(len(x), -1)) + nn.Dense(self.width // 2)(anywhere)
        return nn.Dense(1)(_activate(x))
