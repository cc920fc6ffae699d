"""DuelPong as an Env: for one player against a fixed opponent, or for both players at once."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, EnvSettings
from jaxrl.core.types import DiscreteSpec, Env, Key
from jaxrl.core.values import Count, OptionalNames, Size
from jaxrl.envs import silhouettes
from jaxrl.envs.atari import FRAME_SIZE, FrameSize
from jaxrl.envs.native.games import Game, batch_of
from jaxrl.extensions.selfplay.duel import rules, views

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
    """Who plays the other paddle in evaluation, and in training without a pool."""
    observation: Literal["numbers", "pixels", "rgb", "pair", "difference"] = "numbers"
    """What the learner sees: six numbers, grey frames, the colour screen or silhouettes."""
    frame_size: FrameSize = FRAME_SIZE
    """The height and width of the grey frames."""
    can_stay: bool = True
    """False leaves only up and down."""
    pool: OptionalNames = None
    """The opponents in training: scripted, random, saved runs, and self for past selves."""
    prioritized: bool = False
    """Draw the opponents that win more often."""
    snapshots: Annotated[Size, Field(le=256)] = 4
    """How many past selves the pool keeps."""
    snapshot_every: Count = 1_000_000
    """Steps between those snapshots."""

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        if self.observation != "pixels" and self.frame_size != FRAME_SIZE:
            raise ValueError("env.frame_size does nothing without env.observation = pixels")
        return self

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"env.pool": None}

    def unused_keys(self) -> dict[str, str]:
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


def check_built_in(config: Config, key: str) -> None:
    if config.env.id != ID or config.factories.env:
        raise InputError(f"{key} needs the built-in {ID}")
