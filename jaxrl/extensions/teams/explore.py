"""A team that explores a grid with walls, each player seeing only the cells around it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import DiscreteSpec, Env, Key
from jaxrl.envs.native.games import Game
from jaxrl.extensions.teams.games import COLOURS, TeamSettings, teams_of

ID = "Explore"
SIZE, STEPS = 12, 50
WALL_SHARE = 0.15
SIGHT = 2  # Cells in each direction.
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)


class World(NamedTuple):
    walls: jax.Array
    visited: jax.Array
    places: jax.Array  # The row and column of each player.


def _occupied(places: jax.Array) -> jax.Array:
    """[players, SIZE, SIZE]."""
    rows, columns = (places[:, axis, None] == jnp.arange(SIZE) for axis in range(2))
    return rows[:, :, None] & columns[:, None]


def move(world: World, actions: jax.Array, key: Key) -> tuple[World, jax.Array, jax.Array]:
    """The rewards' mean is the share of the open cells that this step added.

    Half of a player's reward is the team's, and half is for the cell that it found itself.
    """
    wanted = (world.places + jnp.asarray(MOVES)[actions]).clip(0, SIZE - 1)
    blocked = world.walls[wanted[:, 0], wanted[:, 1]]
    places = jnp.where(blocked[:, None], world.places, wanted)
    finds = _occupied(places) & ~world.visited
    to_find = (~world.walls).sum() - 1  # All but the start.
    own = (finds / jnp.maximum(finds.sum(0), 1)).sum((1, 2)) / to_find
    world = World(world.walls, world.visited | finds.any(0), places)
    return world, (own.sum() + len(own) * own) / 2, jnp.bool_(False)


def observe(world: World) -> jax.Array:
    """[players, 5, 5, 3]: open cells, visited cells, and the number of players in each."""
    layers = jnp.stack([~world.walls, world.visited, _occupied(world.places).sum(0)], -1)
    padded = jnp.pad(layers.astype(jnp.float32), [(SIGHT, SIGHT), (SIGHT, SIGHT), (0, 0)])

    def window(place: jax.Array) -> jax.Array:
        side = 2 * SIGHT + 1
        return jax.lax.dynamic_slice(padded, (place[0], place[1], 0), (side, side, 3))

    return jax.vmap(window)(world.places)


def draw(world: World) -> np.ndarray:
    cells = np.where(world.walls, 0, np.where(world.visited, 255, 150)).astype(np.uint8)
    screen = cells[..., None].repeat(3, -1)
    for index, (row, column) in enumerate(world.places):
        screen[row, column] = COLOURS[index % len(COLOURS)]
    return screen.repeat(16, 0).repeat(16, 1)


def make(settings: TeamSettings) -> Env:
    def start(key: Key) -> World:
        walls_key, place_key = jax.random.split(key)
        places = jnp.tile(jax.random.randint(place_key, (2,), 0, SIZE), (settings.players, 1))
        visited = _occupied(places).any(0)
        walls = jax.random.bernoulli(walls_key, WALL_SHARE, (SIZE, SIZE))
        return World(walls & ~visited, visited, places)

    return teams_of(Game(DiscreteSpec(len(MOVES)), start, move, observe, STEPS, draw), settings)
