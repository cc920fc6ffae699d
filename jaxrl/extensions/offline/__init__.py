"""Datasets of recorded play, models that are fitted to them, and training inside a model."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.extension import Extension, Hooks, Opening, RunKind
from jaxrl.core.settings import Config, EnvSettings
from jaxrl.core.types import Env
from jaxrl.core.values import OptionalName
from jaxrl.envs import atari
from jaxrl.extensions.offline import commands
from jaxrl.extensions.offline.config import resolve_fit
from jaxrl.extensions.offline.fits.fitted import load_model
from jaxrl.extensions.offline.models.world import RamModel
from jaxrl.runs.policies.loading import open_source


class WorldSettings(atari.Settings):
    training_keys: ClassVar[tuple[str, ...]] = ("model",)

    model: OptionalName = None
    """A fitted model of the game's RAM to train inside. Evaluation plays the game itself."""

    @model_validator(mode="after")
    def _ram_is_seen(self) -> Self:
        if self.model and self.observation != "ram":
            raise ValueError("env.model needs env.observation = ram")
        return self

    def unused_keys(self) -> dict[str, str]:
        return {"env.reward_clip": "env.model"} if self.model else {}

    def outside_keys(self) -> dict[str, Any]:
        return super().outside_keys() | {"env.model": None}


def _load_world(settings: EnvSettings) -> RamModel | None:
    if not (isinstance(settings, WorldSettings) and (name := settings.model)):
        return None
    folder, which = open_source(name, ", as env.model should be")
    model = load_model(folder.path, which)
    if not isinstance(model, RamModel):
        raise InputError(f"env.model: {name} is no model of RAM, as ram/best is")
    theirs, ours = (model.facts.game, model.facts.actions), (settings.id, settings.actions)
    for key, there, here in zip(("env.id", "env.actions"), theirs, ours, strict=True):
        if there != here:
            raise InputError(f"env.model: {key} is {there} in the data of {name} and {here} here")
    if model.env(1).action_spec != atari.make(settings).action_spec:
        raise InputError(f"env.model: the data of {name} has another env.full_action_space")
    return model


def _load(config: Config, opening: Opening) -> Hooks | None:
    if not (opening.training and (world := _load_world(config.env))):
        return None
    return Hooks(
        wrap_env=lambda env, config, agent: world.env(env.num_envs),
        loaded={"env.model": world.params},
    )


def _make_env(settings: EnvSettings) -> Env | None:
    return world.env(settings.num_envs) if (world := _load_world(settings)) else None


def _unscored(settings: Mapping[str, Any]) -> str | None:
    return "played inside a model" if "env.model" in settings else None


EXTENSION = Extension(
    settings=[WorldSettings],
    load=_load,
    make_env=_make_env,
    unscored=_unscored,
    run_kind=RunKind(
        "model.name", "a fitted model", "see jaxrl fit and load_model", resolve_fit, commands.resume
    ),
    commands=[commands.collect, commands.fit],
)
