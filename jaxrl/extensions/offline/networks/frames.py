"""A recurrent predictor of frames, whose code the action multiplies (Oh et al. 2015)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.layers import Embed
from jaxrl.networks.memory import Carry, Lstm

CONTRAST = 32  # The grey levels in one unit of the network's inputs and outputs.
PAINTS = 3


class FramePredictor(nn.Module):
    """It works on each frame's difference from the background, which is mostly 0.

    A gate for each pixel keeps what the last frame showed there, so that things which stand still
    need no drawing.
    """

    width: int
    pixels: int
    num_actions: int
    classes: int | None

    def setup(self) -> None:
        self.encode = nn.Dense(self.width)
        self.encode_action = Embed(self.num_actions, self.width)
        self.mix = nn.Dense(self.width)
        self.memory = Lstm(layer_norm=True)
        self.factors = nn.Dense(2 * self.width)
        self.action_factors = Embed(self.num_actions, 2 * self.width)
        self.hidden = nn.Dense(self.width)
        maps = 1 + (PAINTS if self.classes else 1)
        self.decode = nn.Dense(maps * self.pixels, kernel_init=nn.initializers.normal(0.001))
        if self.classes:
            self.paint = nn.Dense(self.classes)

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
        maps = self.decode(nn.relu(self.hidden(x))).reshape(len(x), -1, self.pixels)
        gate, paints, before = maps[:, 0], maps[:, 1:], frames[-1]
        if not self.classes:
            kept = nn.sigmoid(gate) * (before - background)
            return carry, background + kept + CONTRAST * paints[:, 0], None

        logits = self.paint(paints.swapaxes(1, 2)) + 5 * as_class(background, self.classes)
        logits += (3 + gate[..., None]) * as_class(before, self.classes)
        return carry, nn.softmax(logits) @ jnp.linspace(0, 255, self.classes), logits


def as_class(frame: jax.Array, classes: int) -> jax.Array:
    """The nearest of that many evenly spaced levels, one-hot."""
    return jax.nn.one_hot(jnp.round(frame * ((classes - 1) / 255)).astype(jnp.int32), classes)
