"""Small torsos that see what has changed between frames, and pool it over the image."""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from jaxrl.core.fusion import unfused
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import NetworkSettings
from jaxrl.core.types import Tree
from jaxrl.core.values import AS_LIST, Integer, Size
from jaxrl.networks.augmentation import shifted
from jaxrl.networks.conv import Conv, orthogonal
from jaxrl.networks.images import split_images
from jaxrl.networks.torsos import Mlp

POOLED_GAIN = 3.0  # So that a few pooled features count for as much as a whole map.
CONTRAST = 255 / 48  # A sprite then differs from its background by 1 or 2.
HE = nn.initializers.variance_scaling(
    2, "fan_in", "normal"
)  # No QR, which a reset would have to repeat.
Filters = Annotated[tuple[Size, ...], AS_LIST, Field(min_length=2, max_length=4)]


class MotionSettings(NetworkSettings):
    pooled_variance: ClassVar[float] = 0.25

    filters: Filters = (16, 32, 96)
    """Of each convolution."""
    shift: Annotated[Integer, Field(ge=0, le=16)] = 0
    """In learning, each image is shifted at random by up to this many pixels."""


class TinySettings(NetworkSettings):
    pooled_variance: ClassVar[float] = MotionSettings.pooled_variance


class SharpSettings(NetworkSettings):
    filters: Filters = (16, 32, 96)
    """Of each convolution."""

    def unused_keys(self) -> dict[str, str]:
        return {"network.normalize_observations": "network.torso"}


class Motion(nn.Module):
    """A small CNN on the newest frame and the changes that led to it, pooled over the image.

    A flattened map has to learn what a ball beside a paddle means again at each place. Here each
    feature is its largest value anywhere, and only a bias for each place says where that was.
    """

    filters: tuple[int, ...] = (16, 32, 96)
    shift: int = 0

    @nn.compact
    def __call__(self, obs: Tree, train: bool) -> jax.Array:
        x, rest = split_images(obs, 2 + 2 ** (len(self.filters) + 1))
        if train and self.shift:  # After normalising, or the background's edges would seem to move.
            x = shifted(x, self.shift, self.make_rng("dropout"))
        for index, filters in enumerate(self.filters):
            x = nn.relu(Conv(filters, 4, 2, padding=int(index > 1), differences=index == 0)(x))
        x = nn.Dense(2 * self.filters[-1], kernel_init=orthogonal)(x)
        return Mlp((256,), _normalized)([_pooled(self, x), *rest])


class Tiny(nn.Module):
    """It sees what `Motion` sees, and its dense layer reads both a small map and pooled features.

    The pooled ones are learned first, and the map then tells places apart.
    """

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = split_images(obs, 18)
        for index, filters in enumerate((8, 16)):  # With so few, none may die.
            x = nn.leaky_relu(Conv(filters, 4, 2, differences=index == 0)(x))
        pooled = POOLED_GAIN * _pooled(self, Conv(32, 3)(x))
        return Mlp((96,), _normalized)([x, pooled, *rest])


class Sharp(nn.Module):
    """As `Motion`, for frames of twice the size, and its dense layer reads the map too.

    It takes plain frames, since standardising each pixel hides what seldom moves.
    """

    filters: tuple[int, ...] = (16, 32, 96)

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = split_images(obs, 4 + 2 ** (len(self.filters) + 2))
        background = x[:, ::4, ::4].mean(tuple(range(1, x.ndim)), keepdims=True)
        x = CONTRAST * (x - background)
        x = nn.relu(Conv(self.filters[0], 8, 4, differences=True, kernel_init=HE)(x))
        for index, filters in enumerate(self.filters[1:]):
            x = nn.relu(Conv(filters, 4, 2, padding=int(index > 0), kernel_init=HE)(x))
        pooled = _pooled(self, Conv(2 * self.filters[-1], 1, kernel_init=HE)(x))
        pooled = jnp.concatenate([y.reshape(len(y), -1) for y in (pooled, *rest)], -1)
        # The map starts weaker, so that what holds at every place is learned first.
        weak = nn.initializers.variance_scaling(0.5, "fan_in", "normal")
        from_map = nn.Dense(256, use_bias=False, kernel_init=weak)(x.reshape(len(x), -1))
        return _normalized(nn.Dense(256, kernel_init=HE)(pooled) + from_map)


def _pooled(module: nn.Module, x: jax.Array) -> jax.Array:
    x += module.param("place_bias", nn.initializers.zeros, x.shape[1:])
    # Fused with the next layer's product, the maximum is many times slower.
    return unfused(lambda x: nn.relu(x.max((1, 2))), x)


def _normalized(x: jax.Array) -> jax.Array:
    return nn.relu(nn.LayerNorm()(x))


def motion(settings: MotionSettings) -> nn.Module:
    return Motion(settings.filters, settings.shift)


def tiny(settings: TinySettings) -> nn.Module:
    return Tiny()


def sharp(settings: SharpSettings) -> nn.Module:
    return Sharp(settings.filters)


components["network"] |= {
    "motion": Component(motion, MotionSettings),
    "tiny": Component(tiny, TinySettings),
    "sharp": Component(sharp, SharpSettings),
}
