"""A fitted predictor of RAM, and the Env that it makes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl.core.errors import InputError
from jaxrl.core.types import DiscreteSpec, Env, Key, TimeStep, Tree
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.extensions.offline.models.contract import DatasetSpec
from jaxrl.extensions.offline.models.ram_scores import BYTES, Predict, Prediction
from jaxrl.extensions.offline.models.supervised import count_actions

STARTS = 64
TIME_LIMIT = 3_000  # A model can get into a state that it never leaves.


class WorldState(NamedTuple):
    game: Tree
    params: Tree  # So that a checkpoint keeps the world that it was trained in.


@dataclass(frozen=True)
class RamModel:
    facts: DatasetSpec
    params: Tree
    _predict: Predict

    def predict(self, ram: ArrayLike, action: ArrayLike) -> Prediction:
        ram, action = jnp.asarray(ram), jnp.asarray(action)
        if ram.dtype != jnp.uint8 or ram.shape != (*action.shape, BYTES):
            raise InputError(
                f"for actions of shape {action.shape}, ram should be uint8 "
                f"{(*action.shape, BYTES)}, not {ram.dtype} {ram.shape}"
            )
        return self._predict(self.params, ram, action)

    def env(self, num_envs: int = 1) -> Env:
        """Its episodes begin in real states, and then take the likeliest step each time."""
        if "starts" not in self.params:
            raise InputError(
                "this model predicts no rewards or endings, so it is no Env; ram/best is"
            )

        def games(params: Tree) -> Env:
            def start(key: Key) -> jax.Array:
                return jax.random.choice(key, params["starts"])

            def move(ram: jax.Array, action: jax.Array, key: Key) -> Tree:
                guess = self._predict(params, ram, action)
                return guess.ram, guess.reward, guess.ended

            actions = DiscreteSpec(count_actions(self.facts))
            return batch_of(Game(actions, start, move, jnp.copy, TIME_LIMIT), num_envs)

        def reset(key: Key) -> tuple[WorldState, TimeStep]:
            game, timestep = games(self.params).reset(key)
            return WorldState(game, self.params), timestep

        def step(state: WorldState, actions: jax.Array) -> tuple[WorldState, TimeStep]:
            game, timestep = games(state.params).step(state.game, actions)
            return state._replace(game=game), timestep

        return games(self.params)._replace(reset=reset, step=step)
