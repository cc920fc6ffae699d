"""Recurrent predictors of frames."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.conv import Conv
from jaxrl.networks.layers import Embed
from jaxrl.networks.memory import Carry, Lstm

CONTRAST = 32  # The grey levels in one unit of the network's inputs and outputs.
PAINTS = 3
CELLS = 11  # Along a frame's longer side. A thing is lost if it crosses more than one in a step.
KEEP_BIAS, STAY_BIAS = 2, 3  # Logits, so that at first a cell keeps its things where they are.


class Painter(nn.Module):
    """It works on each frame's difference from the background, which is mostly 0.

    A gate for each pixel keeps what the last frame showed there, so that things which stand still
    need no drawing.
    """

    width: int
    shape: tuple[int, ...]
    num_actions: int
    classes: int | None

    def _set_up_drawing(self, pixels: int) -> None:
        maps = 1 + (PAINTS if self.classes else 1)
        self.decode = nn.Dense(maps * pixels, kernel_init=nn.initializers.normal(0.001))
        if self.classes:
            self.paint = nn.Dense(self.classes)

    def _draw(
        self, maps: jax.Array, before: jax.Array, background: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """From [B, maps, pixels] to the next frame and any logits of its classes."""
        gate, paints = maps[:, 0], maps[:, 1:]
        if not self.classes:
            kept = nn.sigmoid(gate) * (before - background)
            return background + kept + CONTRAST * paints[:, 0], None

        logits = self.paint(paints.swapaxes(1, 2)) + 5 * as_class(background, self.classes)
        logits += (3 + gate[..., None]) * as_class(before, self.classes)
        return nn.softmax(logits) @ jnp.linspace(0, 255, self.classes), logits


class FramePredictor(Painter):
    """An LSTM over the whole frame, whose code the action multiplies (Oh et al. 2015)."""

    def setup(self) -> None:
        self.encode = nn.Dense(self.width)
        self.encode_action = Embed(self.num_actions, self.width)
        self.mix = nn.Dense(self.width)
        self.memory = Lstm(layer_norm=True)
        self.factors = nn.Dense(2 * self.width)
        self.action_factors = Embed(self.num_actions, 2 * self.width)
        self.hidden = nn.Dense(self.width)
        self._set_up_drawing(math.prod(self.shape))

    def __call__(
        self,
        carry: Carry | None,
        frames: jax.Array,
        actions: jax.Array,
        first: jax.Array,
        background: jax.Array,
    ) -> tuple[Carry, jax.Array, jax.Array | None]:
        """Watches [T, B, pixels], and gives the next frame and any logits of its classes."""
        x = nn.relu(self.encode((frames - background) / CONTRAST) + self.encode_action(actions))
        carry, x = self.memory(carry, nn.relu(self.mix(x)), first)
        x = nn.relu(self.factors(x[-1]) * (1 + self.action_factors(actions[-1])))
        maps = self.decode(nn.relu(self.hidden(x))).reshape(len(x), -1, len(background))
        return carry, *self._draw(maps, frames[-1], background)


def as_class(frame: jax.Array, classes: int) -> jax.Array:
    """The nearest of that many evenly spaced levels, one-hot."""
    return jax.nn.one_hot(jnp.round(frame * ((classes - 1) / 255)).astype(jnp.int32), classes)


def spread(image: jax.Array, shares: jax.Array, axis: int) -> jax.Array:
    """Moves each pixel along an axis. Its `shares` [2R + 1, ...] go from R back to R ahead."""
    moved = jnp.zeros_like(image)
    for offset, share in enumerate(shares, -(len(shares) // 2)):
        edges = [(offset, -offset, 0) if i == axis else (0, 0, 0) for i in range(image.ndim)]
        moved += jax.lax.pad(image * share, 0.0, edges)
    return moved


class CellPredictor(Painter):
    """A grid of cells with the same weights, each of which sees its patch and its neighbours.

    So what it learns of a small thing's motion in one place holds in every other. A cell moves
    its pixels before it paints (as in Finn et al. 2016), and so need not learn to draw each thing
    anew at each speed.
    """

    def setup(self) -> None:
        self.side = math.ceil(max(self.shape[:2]) / CELLS)
        self.grid = tuple(math.ceil(length / self.side) for length in self.shape[:2])
        self.encode = nn.Dense(self.width)
        self.places = self.param("places", nn.initializers.normal(0.1), (*self.grid, self.width))
        self.encode_action = Embed(self.num_actions, 2 * self.width)
        self.neighbours = Conv(2 * self.width, 3, padding=1)
        self.whole = nn.Dense(2 * self.width, kernel_init=nn.initializers.zeros)
        self.hidden = nn.Dense(2 * self.width)
        self.change = nn.Dense(2 * self.width)
        self.motion = nn.Dense(2 * (2 * self.side - 1), kernel_init=nn.initializers.zeros)
        self._set_up_drawing(self.side**2 * self.shape[2])

    def _padded(self, frame: jax.Array) -> jax.Array:
        (rows, columns), side = self.grid, self.side
        missing = [(0, 0), (0, rows * side - self.shape[0]), (0, columns * side - self.shape[1])]
        return jnp.pad(frame.reshape(-1, *self.shape), [*missing, (0, 0)])

    def _as_patches(self, frame: jax.Array) -> jax.Array:
        (rows, columns), x = self.grid, self._padded(frame)
        x = x.reshape(len(x), rows, self.side, columns, -1).swapaxes(2, 3)
        return x.reshape(len(x), rows, columns, -1)

    def _as_maps(self, patches: jax.Array) -> jax.Array:
        (count, rows, columns, _), side = patches.shape, self.side
        x = patches.reshape(count, rows, columns, -1, side, side * self.shape[2])
        x = x.transpose(0, 3, 1, 4, 2, 5).reshape(
            count, -1, rows * side, columns * side, self.shape[2]
        )
        return jax.lax.collapse(x[:, :, : self.shape[0], : self.shape[1]], 2)

    def _move(self, frame: jax.Array, cells: jax.Array) -> jax.Array:
        """Down and then across, each by less than a cell's side."""
        logits = self.motion(cells).reshape(*cells.shape[:3], 2, -1)
        shares = nn.softmax(logits + STAY_BIAS * (jnp.arange(1 - self.side, self.side) == 0))
        shares = shares.transpose(3, 4, 0, 1, 2).repeat(self.side, -2).repeat(self.side, -1)
        down, across = shares[..., None]
        moved = spread(spread(self._padded(frame), down, 1), across, 2)
        return moved[:, : self.shape[0], : self.shape[1]].reshape(frame.shape)

    def __call__(
        self,
        carry: jax.Array | None,
        frames: jax.Array,
        actions: jax.Array,
        first: jax.Array,
        background: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        memory = jnp.zeros((frames.shape[1], *self.grid, self.width)) if carry is None else carry
        for frame, action, begins in zip(frames, actions, first, strict=True):
            seen = self._as_patches((frame - background) / CONTRAST)
            memory = jnp.where(begins[:, None, None, None], 0, memory)
            x = memory + self.encode(seen) + self.places
            told = self.whole(x.mean((1, 2))) + self.encode_action(action)
            x = nn.relu(self.hidden(nn.relu(self.neighbours(x) + told[:, None, None])))
            keep, new = jnp.split(self.change(x), 2, -1)
            memory = new + nn.sigmoid(keep) * (memory - new)
        maps = self._as_maps(self.decode(x))
        if self.classes:
            return memory, *self._draw(maps, frames[-1], background)
        kept = nn.sigmoid(maps[:, 0] + KEEP_BIAS) * (frames[-1] - background)
        return memory, background + self._move(kept, x) + CONTRAST * maps[:, 1], None
