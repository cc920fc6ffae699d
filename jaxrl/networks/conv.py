"""A convolution as a matmul over patches, with its own gradient.

XLA's gradients of `lax.conv` are far slower than a matmul of the same size: inside a loop on a
CPU, and with deterministic kernels on a GPU.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product, starmap
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.core.errors import InputError
from jaxrl.core.fusion import unfused
from jaxrl.networks.layers import spectrally_normalized
from jaxrl.networks.records import recorded

orthogonal = nn.initializers.orthogonal(np.sqrt(2))
LAST_CHANNEL_GAIN = 0.5  # Beside differences, which are mostly 0.


class Conv(nn.Module):
    """A square convolution of [N, H, W, C] images or [N, H, W, 3, C] stacks, in their type.

    Its size must be a multiple of its stride. Unlike flax's, it is fast inside a loop on a CPU and
    with deterministic kernels on a GPU.
    """

    features: int
    size: int
    stride: int = 1
    padding: int | Literal["SAME"] = 0
    centered: bool = False  # Sees each pixel less its mean over the channels.
    differences: bool = False  # Sees each channel but the last as the change to the next.
    kernel_init: nn.initializers.Initializer = orthogonal
    spectral_norm: bool = False  # Divides the kernel by its largest singular value.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.size % self.stride:
            raise InputError(f"Conv: a size of {self.size} is no multiple of its stride")
        frames, x = x.shape[-1], lax.collapse(x, 3)
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.spectral_norm:
            kernel = spectrally_normalized(kernel)
        if self.centered:  # That is linear, so the kernel can bear it in place of every image.
            by_frame = kernel.reshape(self.size, -1, frames, self.features)
            kernel = (by_frame - by_frame.mean(2, keepdims=True)).reshape(shape)
        if self.differences:
            mixing = np.eye(frames, k=1) - np.eye(frames)
            mixing[-1, -1] = LAST_CHANNEL_GAIN
            by_color = np.kron(np.eye(x.shape[-1] // frames), mixing)
            kernel = jnp.einsum("hwmf,mc->hwcf", kernel, by_color.astype(np.float32))
        if self.padding == "SAME":
            margins = lax.padtype_to_pads(x.shape[1:3], shape[:2], (self.stride,) * 2, "SAME")
        else:
            margins = [(self.padding, self.padding)] * 2
        x = _padded(x, margins).reshape(len(x), -1, x.shape[2] + sum(margins[1]), x.shape[3])
        narrow = self.stride > 2 and 2 * self.features <= self.stride**2 * x.shape[-1]
        y = (tile_conv if narrow else patch_conv)(x, kernel.astype(x.dtype), self.stride) + bias
        return recorded(self, "output", y.astype(x.dtype))


def _padded(images: jax.Array, margins: Sequence[tuple[int, int]]) -> jax.Array:
    """With width and channels merged, so that a row is one run of adjacent numbers."""
    rows, widths = lax.collapse(images, 2), np.array([(0, 0), *margins])
    widths[2] *= images.shape[-1]
    if not widths.any():
        return rows
    return unfused(partial(jnp.pad, pad_width=widths), rows)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def tile_conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """As `patch_conv`, for few filters: it overlaps the products, and not the inputs."""
    return _tile_forward(x, kernel, stride)[0]


def _tile_forward(
    x: jax.Array, kernel: jax.Array, stride: int
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    span, (n, height, width, _) = len(kernel) // stride, x.shape
    rows, columns = height // stride, width // stride
    tiles = x[:, : rows * stride, : columns * stride].reshape(n, rows, stride, columns, -1)
    tiles = tiles.swapaxes(2, 3).reshape(n * rows * columns, -1)
    by_tile = kernel.reshape(span, stride, span, -1, kernel.shape[-1]).transpose(1, 3, 0, 2, 4)
    y = _product(tiles, by_tile.reshape(tiles.shape[1], -1)).reshape(n, rows, columns, -1)
    rows, columns = rows - span + 1, columns - span + 1

    def overlapped(y: jax.Array) -> jax.Array:
        shares = zip(product(range(span), repeat=2), jnp.split(y, span**2, -1), strict=True)
        return reduce(jnp.add, (y[:, i : i + rows, j : j + columns] for (i, j), y in shares))

    return unfused(overlapped, y), (x, tiles, kernel)


def _tile_kernel_gradient(tiles: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    span = size // stride
    # With the tiles along the last axis, each of the kernel's sees the same row, shifted.
    shifts = [i * (dy.shape[2] + span - 1) + j for i, j in product(range(span), repeat=2)]
    most, row = shifts[-1], _padded(dy, [(0, span - 1)] * 2).reshape(len(tiles), -1)
    row = unfused(lambda x: jnp.pad(x.T, [(0, 0), (most, 0)]), row)
    shifted = jnp.concatenate([row[:, most - shift :][:, : len(tiles)] for shift in shifts])
    dkernel = lax.optimization_barrier(_product(shifted, tiles))
    return dkernel.reshape(span, span, dy.shape[-1], stride, -1).transpose(0, 3, 1, 4, 2)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def patch_conv(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Without padding, for a kernel whose size is a multiple of the stride. It gives float32."""
    return _forward(x, kernel, stride)[0]


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Every window of the images, flattened: [N, rows, columns, size * size * C]."""
    n, height, width, _ = x.shape
    tops, lefts = (jnp.arange(0, side - size + 1, stride) for side in (height, width))
    corners = jnp.stack(jnp.meshgrid(jnp.arange(n), tops, lefts, indexing="ij"), -1)
    return windows(x, corners.reshape(-1, 3), (size, size)).reshape(*corners.shape[:3], -1)


def windows(
    images: jax.Array, corners: jax.Array, size: tuple[int, int], padding: int = 0
) -> jax.Array:
    """For each (image, top, left) of the padded images, a window of [height, width * C]."""
    channels, rows = images.shape[-1], _padded(images, [(padding, padding)] * 2)
    gather = partial(
        lax.gather,
        dimension_numbers=lax.GatherDimensionNumbers((1, 2), (0,), (0, 1, 2)),
        slice_sizes=(1, size[0], size[1] * channels),
        mode="promise_in_bounds",
    )
    # Fused with what makes its input, or even with a reshape, a gather moves a number at a time.
    return unfused(gather, rows, corners * np.array([1, 1, channels]))


def _forward(
    x: jax.Array, kernel: jax.Array, stride: int
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    patches = _patches(x, len(kernel), stride)
    y = _product(_as_matrix(patches), _as_matrix(kernel))
    return y.reshape(*patches.shape[:3], -1), (x, patches, kernel)


def _patch_kernel_gradient(patches: jax.Array, dy: jax.Array, *_: int) -> jax.Array:
    # Twice as fast as patches.T @ dy, into which XLA would rewrite it without the barrier.
    return lax.optimization_barrier(_product(_as_matrix(dy).T, _as_matrix(patches))).T


def _backward(
    kernel_gradient: Callable[..., jax.Array],
    stride: int,
    saved: tuple[jax.Array, ...],
    dy: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    x, pieces, kernel = saved
    dy = dy.astype(x.dtype)
    dkernel = kernel_gradient(pieces, dy, len(kernel), stride)
    dx = _input_gradient(x, kernel, stride, dy)
    return dx.astype(x.dtype), dkernel.reshape(kernel.shape).astype(kernel.dtype)


def _input_gradient(x: jax.Array, kernel: jax.Array, stride: int, dy: jax.Array) -> jax.Array:
    """Sums the patches' gradients into the image, in tiles of stride x stride pixels."""
    n, rows, columns, features = dy.shape
    tiles = len(kernel) // stride
    by_tile = kernel.reshape(tiles, stride, tiles, -1, features).swapaxes(1, 2)
    dpatches = _product(_as_matrix(dy), _as_matrix(by_tile).T)
    dpatches = dpatches.reshape(n, rows, columns, tiles, tiles, -1)
    rows, columns = rows + tiles - 1, columns + tiles - 1

    def overlapped(dpatches: jax.Array) -> jax.Array:
        def placed(i: int, j: int) -> jax.Array:
            margins = [(0, 0), (i, tiles - 1 - i), (j, tiles - 1 - j), (0, 0)]
            return jnp.pad(dpatches[:, :, :, i, j], margins)

        return reduce(jnp.add, starmap(placed, product(range(tiles), repeat=2)))

    dx = unfused(overlapped, dpatches).reshape(n, rows, columns, stride, -1).swapaxes(2, 3)
    dx = dx.reshape(n, rows * stride, columns * stride, -1)
    unseen = [(0, whole - seen) for whole, seen in zip(x.shape, dx.shape, strict=True)]
    return jnp.pad(dx, unseen)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    """Summed in float32, which for bfloat16 is both finer and, on a CPU, faster."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


def _as_matrix(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])


patch_conv.defvjp(_forward, partial(_backward, _patch_kernel_gradient))
tile_conv.defvjp(_tile_forward, partial(_backward, _tile_kernel_gradient))
