"""Torsos: from a batch of scaled observations to a batch of feature vectors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from pydantic import Field

from jaxrl.core.errors import InputError
from jaxrl.core.registry import Component, components
from jaxrl.core.settings import NetworkSettings
from jaxrl.core.types import Tree
from jaxrl.core.values import AS_LIST, Integer, Size
from jaxrl.networks.conv import Conv, orthogonal
from jaxrl.networks.images import split_images
from jaxrl.networks.initializers import Initializer
from jaxrl.networks.layers import dense_product, max_pool
from jaxrl.networks.records import recorded

Activation = Callable[[jax.Array], jax.Array]
ActivationName = Literal["relu", "elu", "tanh"]
Dtype = Literal["float32", "bfloat16"]


class LayerSettings(NetworkSettings):
    activation: ActivationName = "relu"
    """The nonlinearity."""
    layer_norm: bool = False
    """Normalise before each activation."""
    initializer: Initializer = "orthogonal"
    """How the first weights are drawn: glorot as in TensorFlow, or fan_in as in PyTorch."""
    dtype: Dtype = "float32"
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
    features: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None
    """The width of the dense layer; the torso's own, if unset. With 0 the torso gives its map."""

    def unused_keys(self) -> dict[str, str]:
        return {} if self.layer_norm else {"network.layer_norm_over": "network.layer_norm"}


class NatureSettings(CnnSettings):
    padded: bool = False
    """Pad each convolution as Dopamine does, so that the last map is 11x11 and not 7x7."""


class ImpalaSettings(CnnSettings):
    # Orthogonal weights make its first features 20 times larger.
    initializer: Initializer = "glorot"
    width: Annotated[Size, Field(le=64)] = 1
    """Multiplies the filters of every convolution."""
    spectral_norm: bool = False
    """Divide each residual convolution's kernel by its largest singular value."""
    pooled: bool = False
    """Halve the last map once more, by max pooling."""


class HadamaxSettings(NetworkSettings):
    filters: Annotated[tuple[Size, ...], AS_LIST, Field(min_length=3, max_length=3)] = (32, 64, 64)
    """Of each convolution."""
    features: Size = 512
    """The width of the dense layer."""
    dtype: Dtype = "float32"
    """The type of what the torso multiplies. Sums, weights and features are always float32."""


class Mlp(nn.Module):
    """Dense layers on all the observation's leaves, flattened and joined."""

    sizes: tuple[int, ...]
    activation: Activation = nn.relu
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x = jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(obs)], -1)
        dense = partial(
            nn.Dense, dtype=self.dtype, kernel_init=orthogonal, dot_general=dense_product
        )
        for index, size in enumerate(self.sizes):
            x = self.activation(recorded(self, f"output_{index}", dense(size)(x)))
        return x.astype(jnp.float32)


class Cnn(nn.Module):
    """Convolutions, each given as (filters, size, stride), and then a dense layer.

    With 0 `features` it gives the last map. The defaults are the network of Mnih et al. 2015.
    """

    layers: tuple[tuple[int, int, int], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    features: int = 512
    activation: Activation = nn.relu
    dtype: DTypeLike = jnp.float32
    center_frames: bool = False
    padded: bool = False

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        smallest = 1
        for _, size, stride in reversed(self.layers):
            smallest = (smallest - 1) * stride + size
        x, rest = split_images(obs, 1 if self.padded else smallest)
        x = x.astype(self.dtype)
        for index, layer in enumerate(self.layers):
            centered = self.center_frames and index == 0
            x = self.activation(Conv(*layer, "SAME" if self.padded else 0, centered)(x))
        return _dense(self, x, rest)


class Impala(nn.Module):
    """The 15-layer residual network of Espeholt et al. 2018. With 0 `features` it gives its map."""

    features: int = 256
    activation: Activation = nn.relu
    dtype: DTypeLike = jnp.float32
    center_frames: bool = False
    width: int = 1
    spectral_norm: bool = False
    pooled: bool = False

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = split_images(obs, 1)
        x = x.astype(self.dtype)
        for index, filters in enumerate((16, 32, 32)):
            conv = partial(Conv, self.width * filters, 3, padding=1)
            x = max_pool(conv(centered=self.center_frames and index == 0)(x), 3, 2)
            for _ in range(2):
                inner = conv(spectral_norm=self.spectral_norm)(self.activation(x))
                x += conv(spectral_norm=self.spectral_norm)(self.activation(inner))
        x = self.activation(x)
        return _dense(self, max_pool(x, 3, 2) if self.pooled else x, rest)


def _dense(torso: Cnn | Impala, x: jax.Array, rest: list[jax.Array]) -> jax.Array:
    if torso.features:
        return Mlp((torso.features,), torso.activation, torso.dtype)([x, *rest])
    if rest:
        raise InputError("network.features = 0 leaves no layer to read what is beside the image")
    return x.astype(jnp.float32)


class Hadamax(nn.Module):
    """Each layer multiplies two convolutions, and pools in place of a stride (Kooi et al. 2025)."""

    filters: tuple[int, ...] = (32, 64, 64)
    features: int = 512
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, obs: Tree) -> jax.Array:
        x, rest = split_images(obs, 1)
        x = x.astype(self.dtype)
        for filters, size, pool in zip(
            self.filters, (8, 4, 3), ((4, 4), (2, 2), (3, 1)), strict=True
        ):
            # The two share their patches. Each has the weights that Glorot would give it alone.
            channels = math.prod(x.shape[3:])
            glorot = nn.initializers.variance_scaling(
                2 * channels / (channels + filters), "fan_in", "truncated_normal"
            )
            both = Conv(2 * filters, size, 1, "SAME", kernel_init=glorot)(x)
            left, right = (nn.gelu(nn.LayerNorm(dtype=x.dtype)(y)) for y in jnp.split(both, 2, -1))
            x = max_pool(left * right, *pool)
        return Mlp((self.features,), lambda x: nn.gelu(nn.LayerNorm()(x)), self.dtype)([x, *rest])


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


def _options(settings: CnnSettings, features: int) -> dict[str, Any]:
    return {
        "features": features if settings.features is None else settings.features,
        "activation": _activation(settings),
        "dtype": settings.dtype,
        "center_frames": settings.center_frames,
    }


def nature(settings: NatureSettings) -> nn.Module:
    return Cnn(**_options(settings, 512), padded=settings.padded)


def small(settings: CnnSettings) -> nn.Module:
    """On 42x42 frames, a fifth of the Nature CNN's arithmetic."""
    return Cnn(((16, 4, 2), (32, 4, 2)), **_options(settings, 256))


def impala(settings: ImpalaSettings) -> nn.Module:
    own = {name: getattr(settings, name) for name in ("width", "spectral_norm", "pooled")}
    return Impala(**_options(settings, 256), **own)


def hadamax(settings: HadamaxSettings) -> nn.Module:
    return Hadamax(settings.filters, settings.features, settings.dtype)


components["network"] |= {
    "mlp": Component(mlp, MlpSettings),
    "nature": Component(nature, NatureSettings),
    "small": Component(small, CnnSettings),
    "impala": Component(impala, ImpalaSettings),
    "hadamax": Component(hadamax, HadamaxSettings),
}
