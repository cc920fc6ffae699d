"""What the left player sees of a rally. The right one sees the same of its mirror image."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import silhouettes
from jaxrl.extensions.selfplay.duel.rules import (
    ARENA,
    BALL_SIZE,
    PADDLE_HEIGHT,
    PADDLE_WIDTH,
    PADDLE_X,
    Rally,
    Scene,
)

# The background, then the shapes in the order they are drawn: own paddle, the other, the ball.
COLOURS = np.array([(33, 1, 36), (75, 170, 106), (202, 46, 85), (255, 255, 255)], np.float32)
GREYS = (COLOURS @ np.array([0.299, 0.587, 0.114], np.float32)).round()
SIZES = np.array([(PADDLE_WIDTH, PADDLE_HEIGHT)] * 2 + [(BALL_SIZE, BALL_SIZE)], np.float32)


def numbers(rally: Rally) -> jax.Array:
    paddles, ball = rally.scenes
    return (jnp.concatenate([paddles[-1], ball[-1], ball[-2]]) / (ARENA / 2)).clip(-1, 1)


def screen(rally: Rally) -> jax.Array:
    """In colour, with each shape on whole pixels."""
    corners = _corners(rally.scene)
    return _paint(jnp.floor(corners[..., None] + 0.5), ARENA, COLOURS)


def frames(rally: Rally, size: int) -> jax.Array:
    """The last steps in grey. A pixel is shaded by how much of it a shape covers."""
    return _paint(jax.vmap(_corners, out_axes=-1)(rally.scenes), size, GREYS)


def pair(rally: Rally) -> jax.Array:
    """The silhouettes of the last two steps."""
    grey = frames(rally, silhouettes.SIZE)[..., -2:]
    return silhouettes.against(grey, GREYS[0])


def _corners(scene: Scene) -> jax.Array:
    centres = jnp.vstack([jnp.stack([PADDLE_X, scene.paddles], -1), scene.ball])
    return centres - SIZES / 2 + ARENA / 2


def _paint(corners: jax.Array, size: int, colours: np.ndarray) -> jax.Array:
    """`corners` is [shape, x or y, channel]: the top left of each."""
    pixel = ARENA / size
    edges = np.arange(size, dtype=np.float32)[:, None] * pixel
    picture = jnp.asarray(colours[0])
    for corner, extent, colour in zip(corners, SIZES, colours[1:], strict=True):
        start, end = corner[:, None], (corner + extent[:, None])[:, None]
        across, down = (jnp.minimum(end, edges + pixel) - jnp.maximum(start, edges)).clip(0) / pixel
        picture += down[:, None] * across * (colour - picture)
    return picture.round().astype(jnp.uint8)
