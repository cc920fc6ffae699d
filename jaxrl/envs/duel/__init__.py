"""DuelPong as an Env: for one player against a fixed opponent, or for both players at once."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from pydantic import model_validator

from jaxrl.envs.atari import FRAME_SIZE, FrameSize
from jaxrl.envs.duel import rules, views
from jaxrl.envs.games import Game, batch_of
from jaxrl.settings import EnvSettings
from jaxrl.types import Env, Key

ID = "DuelPong"
STEPS_PER_SECOND = 60 / rules.FRAMES_PER_STEP

# The players that need no training, each as a function from a key to a control.
BUILT_IN: dict[str, Callable[[Key], jax.Array]] = {
    "scripted": lambda key: jnp.int32(rules.SCRIPTED),
    "random": lambda key: jax.random.randint(key, (), -1, 2),
}


class Settings(EnvSettings):
    opponent: Literal["scripted", "random"] = "scripted"
    observation: Literal["numbers", "pixels", "rgb"] = "numbers"
    frame_size: FrameSize = FRAME_SIZE

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        if self.observation != "pixels" and self.frame_size != FRAME_SIZE:
            raise ValueError("env.frame_size does nothing without env.observation = pixels")
        return self

    def view(self, rally: rules.Rally) -> jax.Array:
        if self.observation == "pixels":
            return views.frames(rally, self.frame_size)
        return views.screen(rally) if self.observation == "rgb" else views.numbers(rally)


_game = partial(
    Game, rules.ACTIONS, rules.serve, time_limit=rules.MAX_STEPS, draw=jax.jit(views.screen)
)


def make(settings: Settings) -> Env:
    def move(rally: rules.Rally, action: jax.Array, key: Key) -> rules.Outcome:
        # The rules draw once for each frame, and this is the draw after those.
        opponent = BUILT_IN[settings.opponent](jax.random.fold_in(key, rules.FRAMES_PER_STEP))
        return rules.move(rally, jnp.stack([rules.direction(action), opponent]), key)

    env = batch_of(_game(move, settings.view), settings.num_envs)
    spec = dataclasses.replace(env.observation_spec, stacked=settings.observation == "pixels")
    return env._replace(observation_spec=spec, steps_per_second=STEPS_PER_SECOND)


def courts(num_envs: int) -> Env:
    """Takes the controls of both paddles, shows the whole `Rally`, and rewards the left player."""
    env = batch_of(_game(rules.move, lambda rally: rally, action_axes=(2,)), num_envs)
    return env._replace(steps_per_second=STEPS_PER_SECOND)
