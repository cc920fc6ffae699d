"""One game written in JAX, as a batch of environments that reset as envpool's do."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.keys import usual_key
from jaxrl.core.types import ActionSpec, ArraySpec, Env, Key, TimeStep, Tree
from jaxrl.envs.actions import checked_actions


class Game(NamedTuple):
    action_spec: ActionSpec
    start: Callable[[Key], Tree]
    # (position, action, key) -> (position, reward, whether that ends the game)
    move: Callable[[Tree, jax.Array, Key], tuple[Tree, jax.Array, jax.Array]]
    observe: Callable[[Tree], Tree]
    time_limit: int
    draw: Callable[[Tree], ArrayLike] | None = None
    action_axes: tuple[int, ...] = ()  # (2,) if a move takes the actions of two players.


class GamesState(NamedTuple):
    key: jax.Array  # Key data, which NumPy can hold.
    position: Tree
    time: jax.Array
    last: jax.Array


def batch_of(game: Game, num_envs: int) -> Env:
    shapes = jax.eval_shape(game.start, jax.random.key(0))

    def as_at_start(position: Tree) -> Tree:
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), position, shapes)

    def start(key: Key) -> tuple[Tree, ...]:
        return as_at_start(game.start(key)), jnp.int32(0), jnp.float32(0), jnp.bool_(False)

    def advance(key: Key, position: Tree, time: jax.Array, last: jax.Array, action: Tree) -> Tree:
        # Only one of the two is kept, so they can share the key.
        position, reward, ended = game.move(position, action, key)
        moved = as_at_start(position), time + 1, jnp.float32(reward), jnp.bool_(ended)
        return jax.tree.map(lambda new, old: jnp.where(last, new, old), start(key), moved)

    def show(key: Key, outcome: Tree) -> tuple[GamesState, TimeStep]:
        position, time, reward, ended = outcome
        obs, last = jax.vmap(game.observe)(position), ended | (time >= game.time_limit)
        timestep = TimeStep(obs, reward, 1 - ended.astype(jnp.float32), time == 0, last, {})
        return GamesState(jax.random.key_data(key), position, time, last), timestep

    def reset(key: Key) -> tuple[GamesState, TimeStep]:
        keys = jax.random.split(usual_key(key), num_envs + 1)
        return show(keys[0], jax.vmap(start)(keys[1:]))

    def step(state: GamesState, actions: jax.Array) -> tuple[GamesState, TimeStep]:
        actions = checked_actions(actions, (num_envs, *game.action_axes), game.action_spec)
        keys = jax.random.split(jax.random.wrap_key_data(state.key), num_envs + 1)
        return show(keys[0], jax.vmap(advance)(keys[1:], *state[1:], actions))

    def render(state: GamesState) -> np.ndarray:
        assert game.draw
        positions = jax.device_get(state.position)
        each = (
            jax.tree.map(operator.itemgetter(i), positions) for i in np.ndindex(state.time.shape)
        )
        screens = np.stack([game.draw(position) for position in each])
        return screens.reshape(*state.time.shape, *screens.shape[1:])

    observed = jax.eval_shape(game.observe, shapes)
    specs = jax.tree.map(lambda x: ArraySpec(x.shape, x.dtype), observed)
    return Env(num_envs, specs, game.action_spec, reset, step, render if game.draw else None)
