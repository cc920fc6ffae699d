"""One rally of two-player Pong: the rules of Aalto University's Wimblepong, with equal sides.

Places are measured from the arena's centre, with y downward, so that swapping sides only negates x
and is exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.core.types import DiscreteSpec, Key

ARENA = 200
GOAL_X = 102
PADDLE_X = np.array([-90, 90], np.float32)
PADDLE_WIDTH, PADDLE_HEIGHT, PADDLE_SPEED = 5, 20, 3
BALL_SIZE = 5
FRAMES_PER_STEP = 3
# The ball quickens with each hit. In a longer rally it could jump a paddle in one frame.
MAX_STEPS = 2500
POINT = 10
HISTORY = 4

ACTIONS = DiscreteSpec(3)
# A paddle's control is a direction, or this: the scripted player then steers in every frame.
SCRIPTED = 2


class Scene(NamedTuple):
    """All that can be seen."""

    paddles: jax.Array  # The y of the left one and of the right.
    ball: jax.Array


class Rally(NamedTuple):
    scenes: Scene  # After each of the last few steps, oldest first.
    velocity: jax.Array
    speed: jax.Array

    @property
    def scene(self) -> Scene:
        return jax.tree.map(lambda x: x[-1], self.scenes)


Outcome = tuple[Rally, jax.Array, jax.Array]


def direction(action: jax.Array) -> jax.Array:
    """The control that an action means: 0 stays, 1 goes up and 2 down."""
    return (action == 2).astype(jnp.int32) - (action == 1)


def action(direction: jax.Array) -> jax.Array:
    return (2 * (direction > 0) + (direction < 0)).astype(jnp.int32)


def _uniform_pairs(key: Key, *shape: int) -> jax.Array:
    """In (-1, 1). Hashing is half of a step's time, so each hash gives two numbers."""
    halves = lax.bitcast_convert_type(jax.random.bits(key, shape, jnp.uint32), jnp.int16)
    return (halves.astype(jnp.float32) + 0.5) / 2**15


def serve(key: Key) -> Rally:
    toward, slope = _uniform_pairs(key)
    angle, speed = np.radians(40) * slope, jnp.float32(0.42)
    across = jnp.where(toward < 0, -3, 3) * (jnp.cos(angle) + 1)
    centred = jnp.zeros((HISTORY, 2))
    return Rally(Scene(centred, centred), speed * jnp.stack([across, 6 * jnp.sin(angle)]), speed)


def mirror(rally: Rally) -> Rally:
    flip = np.array([-1, 1], np.float32)
    scenes = Scene(rally.scenes.paddles[..., ::-1], rally.scenes.ball * flip)
    return Rally(scenes, rally.velocity * flip, rally.speed)


def play_frame(
    scene: Scene, velocity: jax.Array, speed: jax.Array, directions: jax.Array
) -> tuple[Scene, jax.Array, jax.Array]:
    reach = (ARENA - PADDLE_HEIGHT) / 2
    paddles = (scene.paddles + PADDLE_SPEED * directions).clip(-reach, reach)
    (x, y), (vx, vy) = scene.ball, velocity

    # Only the paddle ahead of the ball can hit it, so no player hits twice in a row.
    dx, dy = x - jnp.where(vx < 0, *PADDLE_X), y - jnp.where(vx < 0, *paddles)
    hit = (abs(dx) < (PADDLE_WIDTH + BALL_SIZE) / 2) & (abs(dy) < (PADDLE_HEIGHT + BALL_SIZE) / 2)
    angle, speed = np.radians(65) * dy / 10, speed + 0.005 * hit
    vx = jnp.where(hit, -jnp.sign(vx) * 3 * (jnp.cos(angle) + 1) * speed, vx)
    vy = jnp.where(hit, 8 * jnp.sin(angle) * speed, vy)

    at_wall = ARENA / 2 - y * jnp.sign(vy) <= 2 + abs(vy)
    velocity = jnp.stack([vx, jnp.where(at_wall, -vy, vy)])
    return Scene(paddles, scene.ball + velocity), velocity, speed


def chase(scene: Scene, noise: jax.Array) -> jax.Array:
    """The scripted player's direction, for each paddle."""
    gap = scene.ball[1] + noise - scene.paddles
    return jnp.where(abs(gap) <= 2, 0, jnp.sign(gap))


def move(rally: Rally, controls: jax.Array, key: Key) -> Outcome:
    """Gives the rally a step later, the left player's reward, and whether a point fell."""
    scene, velocity, speed = rally.scene, rally.velocity, rally.speed
    for noise in 2 * _uniform_pairs(key, FRAMES_PER_STEP):
        directions = jnp.where(controls == SCRIPTED, chase(scene, noise), controls)
        scene, velocity, speed = play_frame(scene, velocity, speed, directions)
    scenes = jax.tree.map(lambda old, new: jnp.vstack([old[1:], new]), rally.scenes, scene)
    over = abs(scene.ball[0]) >= GOAL_X
    return Rally(scenes, velocity, speed), jnp.where(over, POINT * jnp.sign(scene.ball[0]), 0), over
