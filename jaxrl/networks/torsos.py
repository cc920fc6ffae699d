"""Torsos: from a batch of scaled observations to a batch of feature vectors."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from pydantic import Field

from jaxrl.core.errors import InputError
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import NetworkSettings
from jaxrl.core.types import Key, Tree
from jaxrl.core.values import AS_LIST, Integer, Size
from jaxrl.networks.conv import Conv, orthogonal, windows
from jaxrl.networks.initializers import Initializer
from jaxrl.networks.layers import max_pool
from jaxrl.networks.records import recorded

Activation = Callable[[jax.Array], jax.Array]
ActivationName = Literal["relu", "elu", "tanh"]
POOLED_GAIN = 3.0  # So that a few pooled features count for as much as a whole map.


class LayerSettings(NetworkSettings):
    activation: ActivationName = "relu"
    """The nonlinearity."""
    layer_norm: bool = False
    """Normalise before each activation."""
    initializer: Initializer = "orthogonal"
    """How the first weights are drawn: glorot as in TensorFlow, or fan_in as in PyTorch."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of what the torso multiplies. Sums, weights and features are always float32."""


class MlpSettings(LayerSettings):
    activation: ActivationName = "tanh"
    hidden_sizes: Annotated[tuple[Size, ...], AS_LIST, Field(min_length=1, max_length=1_000)] = (
        64,
        64,
    )
    """The widths of the dense layers."""


class CnnSettings(LayerSettings):
    center_frames: bool = False
    """Subtract each pixel's mean over the stack, so that only what moves is seen."""
    layer_norm_over: Literal["channels", "map"] = "channels"
    """In a convolution: each pixel's channels, or the whole map with a scale for each number."""
    features: Size | None = None
    """The width of the dense layer; the torso's own, if unset."""

    def unused_keys(self) -> dict[str, str]:
        return {} if self.layer_norm else {"network.layer_norm_over": "network.layer_norm"}


class ImpalaSettings(CnnSettings):
    initializer: Initializer = (
        "glorot"  # Orthogonal weights make its first features 20 times larger.
    )


class MotionSettings(NetworkSettings):
    pooled_variance: ClassVar[float] = 0.25

    filters: Annotated[tuple[Size, ...], AS_LIST, Field(min_length=2, max_length=4)] = (16, 32, 96)
    """Of each convolution. All are 4x4 with a stride of 2."""
    shift: Annotated[Integer, Field(ge=0, le=16)] = 0
    """In learning, each image is shifted at random by up to this many pixels."""


class TinySettings(NetworkSettings):
    pooled_variance: ClassVar[float] = MotionSettings.pooled_variance


class Mlp(nn.Module):
    """Dense layers on all the observation's leaves, flattened and joined."""

    sizes: tuple[int, ...]
    activation: Activation
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x = jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(obs)], -1)
        wide = partial(jax.lax.dot_general, preferred_element_type=jnp.float32)
        for index, size in enumerate(self.sizes):
            x = nn.Dense(size, dtype=self.dtype, kernel_init=orthogonal, dot_general=wide)(x)
            x = self.activation(recorded(self, f"output_{index}", x))
        return x.astype(jnp.float32)


class Cnn(nn.Module):
    """Convolutions, each given as (filters, size, stride), and then a dense layer."""

    layers: tuple[tuple[int, int, int], ...]
    features: int
    activation: Activation
    dtype: DTypeLike
    center_frames: bool

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        smallest = 1
        for _, size, stride in reversed(self.layers):
            smallest = (smallest - 1) * stride + size
        x, rest = _images(obs, smallest)
        x = x.astype(self.dtype)
        for index, layer in enumerate(self.layers):
            x = self.activation(Conv(*layer, centered=self.center_frames and index == 0)(x))
        return Mlp((self.features,), self.activation, self.dtype)([x, *rest])


class Motion(nn.Module):
    """A small CNN on the newest frame and the changes that led to it, pooled over the image.

    A flattened map has to learn what a ball beside a paddle means again at each place. Here each
    feature is its largest value anywhere, and only a bias for each place says where that was.
    """

    filters: tuple[int, ...]
    shift: int

    @nn.compact
    def __call__(self, obs: Tree, train: bool) -> jax.Array:
        x, rest = _images(obs, 2 + 2 ** (len(self.filters) + 1))
        if train and self.shift:  # After normalising, or the background's edges would seem to move.
            x = shifted(x, self.shift, self.make_rng("dropout"))
        for index, filters in enumerate(self.filters):
            x = nn.relu(Conv(filters, 4, 2, padding=int(index > 1), differences=index == 0)(x))
        x = nn.Dense(2 * self.filters[-1], kernel_init=orthogonal)(x)
        x += self.param("place_bias", nn.initializers.zeros, x.shape[1:])
        return Mlp((256,), lambda x: nn.relu(nn.LayerNorm()(x)))([nn.relu(x.max((1, 2))), *rest])


class Tiny(nn.Module):
    """It sees what `Motion` sees, and its dense layer reads both a small map and pooled features.

    The pooled ones are learned first, and the map then tells places apart.
    """

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = _images(obs, 18)
        for index, filters in enumerate((8, 16)):  # With so few, none may die.
            x = nn.leaky_relu(Conv(filters, 4, 2, differences=index == 0)(x))
        wide = Conv(32, 3)(x)
        wide += self.param("place_bias", nn.initializers.zeros, wide.shape[1:])
        pooled = POOLED_GAIN * nn.relu(wide.max((1, 2)))
        return Mlp((96,), lambda x: nn.relu(nn.LayerNorm()(x)))([x, pooled, *rest])


def shifted(images: jax.Array, shift: int, key: Key) -> jax.Array:
    """Each by its own offset, with zeros where it has gone (Kostrikov et al. 2021)."""
    count, height, width = images.shape[:3]
    offsets = jax.random.randint(key, (count, 2), 0, 2 * shift + 1)
    corners = jnp.column_stack([jnp.arange(count), offsets])
    moved = windows(jax.lax.collapse(images, 3), corners, (height, width), padding=shift)
    return moved.reshape(images.shape)


class Impala(nn.Module):
    """The 15-layer residual network of Espeholt et al. 2018."""

    features: int
    activation: Activation
    dtype: DTypeLike
    center_frames: bool

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = _images(obs, 1)
        x = x.astype(self.dtype)
        for index, filters in enumerate((16, 32, 32)):
            x = Conv(filters, 3, padding=1, centered=self.center_frames and index == 0)(x)
            x = max_pool(x, 3, 2)
            for _ in range(2):
                inner = Conv(filters, 3, padding=1)(self.activation(x))
                x += Conv(filters, 3, padding=1)(self.activation(inner))
        return Mlp((self.features,), self.activation, self.dtype)([self.activation(x), *rest])


def _images(obs: Any, smallest: int) -> tuple[jax.Array, list[jax.Array]]:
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


def _activation(settings: LayerSettings) -> Activation:
    function = getattr(nn, settings.activation)
    whole_map = isinstance(settings, CnnSettings) and settings.layer_norm_over == "map"

    def normalized(x: jax.Array) -> jax.Array:
        """Each call adds a layer to the module that makes it."""
        axes = tuple(range(1, x.ndim)) if whole_map else -1
        return function(nn.LayerNorm(dtype=x.dtype, reduction_axes=axes, feature_axes=axes)(x))

    return normalized if settings.layer_norm else function


def mlp(settings: MlpSettings) -> nn.Module:
    return Mlp(settings.hidden_sizes, _activation(settings), settings.dtype)


def nature(settings: CnnSettings) -> nn.Module:
    """The network of Mnih et al. 2015."""
    layers = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    return Cnn(
        layers,
        settings.features or 512,
        _activation(settings),
        settings.dtype,
        settings.center_frames,
    )


def small(settings: CnnSettings) -> nn.Module:
    """On 42x42 frames, a fifth of the Nature CNN's arithmetic."""
    layers = ((16, 4, 2), (32, 4, 2))
    return Cnn(
        layers,
        settings.features or 256,
        _activation(settings),
        settings.dtype,
        settings.center_frames,
    )


def motion(settings: MotionSettings) -> nn.Module:
    return Motion(settings.filters, settings.shift)


def tiny(settings: TinySettings) -> nn.Module:
    return Tiny()


def impala(settings: ImpalaSettings) -> nn.Module:
    return Impala(
        settings.features or 256, _activation(settings), settings.dtype, settings.center_frames
    )


components["network"] |= {
    "mlp": Component(mlp, MlpSettings),
    "nature": Component(nature, CnnSettings),
    "small": Component(small, CnnSettings),
    "motion": Component(motion, MotionSettings),
    "tiny": Component(tiny, TinySettings),
    "impala": Component(impala, ImpalaSettings),
}
