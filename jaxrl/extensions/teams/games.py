"""A game of several players as an Env, with a row for each of them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.settings import EnvSettings
from jaxrl.core.types import ArraySpec, Env, TimeStep, Tree
from jaxrl.core.values import Size
from jaxrl.envs.actions import checked_actions
from jaxrl.envs.native.games import Game, batch_of

# For drawing the players, in turn.
COLOURS = np.array([(31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40)], np.uint8)


class TeamSettings(EnvSettings):
    players: Size = 3
    """Players in a game. env.num_envs counts a row for each."""


def teams_of(game: Game, settings: TeamSettings) -> Env:
    """The game's actions, observations and rewards lead with the player."""
    num_envs, players = settings.num_envs, settings.players
    if num_envs % players:
        raise InputError(
            f"env.num_envs counts a row for each player, so {num_envs} rows (of each shard and "
            f"half batch) should be a multiple of env.players = {players}"
        )
    games = batch_of(game._replace(action_axes=(players,)), num_envs // players)

    def in_rows(function: Callable[..., Tree], *arguments: Tree) -> tuple[Tree, TimeStep]:
        state, timestep = function(*arguments)
        return state, jax.tree.map(rows, timestep)

    def rows(x: jax.Array) -> jax.Array:
        return x.repeat(players) if x.ndim == 1 else jax.lax.collapse(x, 0, 2)

    def step(state: Tree, actions: jax.Array) -> tuple[Tree, TimeStep]:
        actions = checked_actions(actions, (num_envs,), game.action_spec)
        return in_rows(games.step, state, jnp.reshape(actions, (-1, players, *actions.shape[1:])))

    def render(state: Tree) -> np.ndarray:
        assert games.render
        return games.render(state).repeat(players, -4)

    spec = games.observation_spec
    return Env(
        num_envs,
        ArraySpec(spec.shape[1:], spec.dtype),
        game.action_spec,
        lambda key: in_rows(games.reset, key),
        step,
        render,
        shortest_episode=game.time_limit,
        steps_per_second=10,
        players=players,
    )
