"""DuelPong as an Env: for one player against a fixed opponent, or for both players at once."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from jaxrl.envs import silhouettes
from jaxrl.envs.atari import FRAME_SIZE, FrameSize
from jaxrl.envs.duel import rules, views
from jaxrl.envs.games import Game, batch_of
from jaxrl.settings import Count, EnvSettings, OptionalNames, Size
from jaxrl.types import DiscreteSpec, Env, Key

ID = "DuelPong"
SELF = "self"  # In a pool, the learner's snapshots.
STEPS_PER_SECOND = 60 / rules.FRAMES_PER_STEP

# The players that need no training, each as a function from a key to a control.
BUILT_IN: dict[str, Callable[[Key], jax.Array]] = {
    "scripted": lambda key: jnp.int32(rules.SCRIPTED),
    "random": lambda key: jax.random.randint(key, (), -1, 2),
}


class Settings(EnvSettings):
    opponent: Literal["scripted", "random"] = "scripted"
    observation: Literal["numbers", "pixels", "rgb", "pair", "difference"] = "numbers"
    frame_size: FrameSize = FRAME_SIZE
    can_stay: bool = True
    pool: OptionalNames = None
    prioritized: bool = False
    snapshots: Annotated[Size, Field(le=256)] = 4
    snapshot_every: Count = 1_000_000

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        if self.observation != "pixels" and self.frame_size != FRAME_SIZE:
            raise ValueError("env.frame_size does nothing without env.observation = pixels")
        return self

    def unread(self) -> dict[str, str]:
        keys = [] if SELF in (self.pool or ()) else ["env.snapshots", "env.snapshot_every"]
        return dict.fromkeys(keys + ["env.prioritized"] * (not self.pool), "env.pool")

    @property
    def fixed_opponents(self) -> list[str]:
        return [name for name in self.pool or () if name != SELF]

    @property
    def action_spec(self) -> DiscreteSpec:
        return rules.ACTIONS if self.can_stay else DiscreteSpec(2)

    def control(self, action: jax.Array) -> jax.Array:
        return rules.direction(action + (not self.can_stay))

    def view(self, rally: rules.Rally) -> jax.Array:
        if self.observation == "pixels":
            return views.frames(rally, self.frame_size)
        if self.observation == "difference":
            return silhouettes.difference(views.pair(rally))
        plain = {"numbers": views.numbers, "rgb": views.screen, "pair": views.pair}
        return plain[self.observation](rally)


def has_pool(settings: EnvSettings) -> bool:
    return isinstance(settings, Settings) and settings.pool is not None


_game = partial(Game, start=rules.serve, time_limit=rules.MAX_STEPS, draw=jax.jit(views.screen))


def make(settings: Settings) -> Env:
    def move(rally: rules.Rally, action: jax.Array, key: Key) -> rules.Outcome:
        # The rules draw once for each frame, and this is the draw after those.
        opponent = BUILT_IN[settings.opponent](jax.random.fold_in(key, rules.FRAMES_PER_STEP))
        return rules.move(rally, jnp.stack([settings.control(action), opponent]), key)

    env = batch_of(_game(settings.action_spec, move=move, observe=settings.view), settings.num_envs)
    stacked = settings.observation in ("pixels", "pair")
    spec = dataclasses.replace(env.observation_spec, stacked=stacked)
    return env._replace(observation_spec=spec, steps_per_second=STEPS_PER_SECOND)


def courts(num_envs: int) -> Env:
    """Takes the controls of both paddles, shows the whole `Rally`, and rewards the left player."""
    game = _game(rules.ACTIONS, move=rules.move, observe=lambda rally: rally, action_axes=(2,))
    return batch_of(game, num_envs)._replace(steps_per_second=STEPS_PER_SECOND)
