"""Particles that cover as many landmarks and avoid each other.

This is the cooperative navigation of Lowe et al. 2017, with no force between the particles.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import BoxSpec, DiscreteSpec, Env, Key
from jaxrl.envs.native.games import Game
from jaxrl.extensions.teams.games import COLOURS, TeamSettings, teams_of

ID = "Spread"
STEPS = 25
SECONDS_PER_STEP, DAMPING, ACCELERATION = 0.1, 0.25, 5.0
RADIUS = 0.15
PUSHES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.float32)


class Settings(TeamSettings):
    continuous: bool = False
    """Real actions, in place of five discrete ones."""


class World(NamedTuple):
    """Each is [players, 2]."""

    places: jax.Array
    velocities: jax.Array
    landmarks: jax.Array


def _distances(some: jax.Array, others: jax.Array) -> jax.Array:
    return jnp.linalg.norm(some[:, None] - others, axis=-1)


def move(world: World, pushes: jax.Array) -> tuple[World, jax.Array]:
    """All pay for each landmark's distance to its nearest particle, and each for its collisions."""
    velocities = (1 - DAMPING) * world.velocities + SECONDS_PER_STEP * ACCELERATION * pushes
    places = world.places + SECONDS_PER_STEP * velocities
    collisions = (_distances(places, places) < 2 * RADIUS).sum(1) - 1
    uncovered = _distances(world.landmarks, places).min(1).sum()
    return World(places, velocities, world.landmarks), -uncovered - collisions


def observe(world: World) -> jax.Array:
    """Its velocity and place, and the way to each landmark and to each other particle."""
    count = len(world.places)
    others = world.places[(np.arange(count)[:, None] + np.arange(1, count)) % count]
    ways = [(x - world.places[:, None]).reshape(count, -1) for x in (world.landmarks, others)]
    return jnp.concatenate([world.velocities, world.places, *ways], -1)


def draw(world: World) -> np.ndarray:
    pixels = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 200)] * 2), -1)
    screen = np.full((200, 200, 3), 255, np.uint8)
    for index, place in enumerate(world.places):
        screen[np.linalg.norm(pixels - place, axis=-1) < RADIUS] = COLOURS[index % len(COLOURS)]
    for landmark in world.landmarks:
        screen[np.linalg.norm(pixels - landmark, axis=-1) < RADIUS / 3] = 0
    return screen


def make(settings: Settings) -> Env:
    def start(key: Key) -> World:
        places, landmarks = jax.random.uniform(key, (2, settings.players, 2), minval=-1)
        return World(places, jnp.zeros_like(places), landmarks)

    def step(world: World, actions: jax.Array, key: Key) -> tuple[World, jax.Array, jax.Array]:
        pushes = actions.clip(-1, 1) if settings.continuous else jnp.asarray(PUSHES)[actions]
        return *move(world, pushes), jnp.bool_(False)

    box = BoxSpec((-1.0, -1.0), (1.0, 1.0))
    actions = box if settings.continuous else DiscreteSpec(len(PUSHES))
    return teams_of(Game(actions, start, step, observe, STEPS, draw), settings)
