"""Where the ball and the paddles are in the two Pongs, read from their true state."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.extensions.selfplay import duel
from jaxrl.extensions.selfplay.duel.rules import ARENA

PONG = "Pong-v5"
PONG_BYTES = {
    "computer_score": 13,
    "player_score": 14,
    "computer_paddle": 21,
    "player_paddle": 51,
    "ball_x": 49,
    "ball_y": 54,
}
# Centres, in the pixels of the game's own screen.
PLACES = ("ball_x", "ball_y", "player_paddle", "opponent_paddle")


class Reader(NamedTuple):
    array: str
    # (that array's rows) -> the four places, and whether each can be seen
    read: Callable[[jax.Array], tuple[jax.Array, jax.Array]]


def _from_ram(ram: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The offsets and limits come from comparing the bytes with the rendered screen."""
    names = ("ball_x", "ball_y", "player_paddle", "computer_paddle")
    raw = ram[..., np.array([PONG_BYTES[name] for name in names])].astype(jnp.float32)
    ball = raw[..., 1] >= 47
    visible = jnp.stack([ball, ball, raw[..., 2] >= 34, raw[..., 3] >= 34], -1)
    return raw - np.array([48, 12, 6, 7], np.float32), visible


def _from_numbers(numbers: jax.Array) -> tuple[jax.Array, jax.Array]:
    places = numbers[..., np.array([2, 3, 0, 1])]
    ball, paddle = abs(places[..., 0]) < 1, jnp.ones(places.shape[:-1], bool)
    return (places + 1) * ARENA / 2, jnp.stack([ball, ball, paddle, paddle], -1)


READERS = {PONG: Reader("ram", _from_ram), duel.ID: Reader("state", _from_numbers)}
