"""MiniGrid and BabyAI: the cells ahead as one-hot layers, and the mission as numbered words."""

import functools
import re
from typing import Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env, GameIdentity
from jaxrl.core.values import Size
from jaxrl.envs import control
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, build_pool, task_spec

CODES = (11, 6, 3)  # A cell's kinds of object, colours, and states of a door.
PADDING, UNKNOWN = 0, 1
# Saved embeddings go by these places, so a new word is added at the end.
WORDS = (  # noqa: SIM905
    "a after and at avoid ball behind blue box door end fetch find first from front get go goal "
    "green grey hallway in it key lava left matching maze must near next object of on open "
    "opening pick purple put reach red right room rooms square the then to traverse unlock up "
    "use yellow you your "
    "agent amber azure closed crate crimson doorway emerald empty floor locked silver sphere "
    "towards unseen violet walk wall"
).split()
# The names of a cell's layers, in order.
CELL_WORDS = (  # noqa: SIM905
    "unseen empty wall floor door key ball box goal lava agent "
    "red green blue purple yellow grey open closed locked"
).split()
SYNONYMS = {
    "go": "walk",
    "to": "towards",
    "ball": "sphere",
    "box": "crate",
    "door": "doorway",
    "red": "crimson",
    "green": "emerald",
    "blue": "azure",
    "purple": "violet",
    "yellow": "amber",
    "grey": "silver",
}


class Settings(PoolSettings):
    max_words: Annotated[Size, Field(le=128)] = 16
    """The most words in a mission. It is 80 by default for the tasks whose missions are long."""
    synonyms: bool = False
    """Reword each mission, as "walk towards the crimson sphere" for "go to the red ball"."""

    @model_validator(mode="before")
    @classmethod
    def _room_for_long_missions(cls, values: dict[str, Any]) -> dict[str, Any]:
        long = re.search("LockedRoom|MoveTwoAcross|Seq|SynthLoc|BossLevel", values["id"])
        return {"max_words": 80} | values if long else values


def number_of(word: str) -> int:
    return 2 + WORDS.index(word) if word in WORDS else UNKNOWN


@functools.lru_cache(4096)
def read_mission(text: bytes, max_words: int, synonyms: bool = False) -> tuple[int, ...]:
    words = re.findall("[a-z]+", text.decode().lower())
    if len(words) > max_words:
        raise InputError(f"env.max_words = {max_words} is too few for {' '.join(words)!r}")
    numbers = [number_of(SYNONYMS.get(word, word) if synonyms else word) for word in words]
    return (*numbers, *[PADDING] * (max_words - len(words)))


def make(settings: Settings) -> Env:
    spec = task_spec(settings.id)

    def decode(obs: dict[str, np.ndarray], *rest: Any) -> Fields:
        layers = [obs["image"][..., i, None] == np.arange(n) for i, n in enumerate(CODES)]
        missions = [
            read_mission(text.tobytes(), settings.max_words, settings.synonyms)
            for text in obs["mission"]
        ]
        seen = {
            "cells": np.concatenate(layers, -1) * np.uint8(255),
            "direction": np.eye(4, dtype=np.float32)[obs["direction"]],
        }
        fields = control.decode(seen, *rest)
        fields["obs"]["words"] = np.array(missions, np.int32)
        return fields

    specs = {
        "cells": ArraySpec((*spec.observation_space["image"].shape[:2], sum(CODES)), np.uint8),
        "direction": ArraySpec((4,)),
        "words": ArraySpec((settings.max_words,), np.int32),
    }
    simulator = Simulator(functools.partial(build_pool, settings), decode)
    env = bridge(simulator, settings.num_envs, specs, DiscreteSpec(int(spec.action_space.n)), {})
    return env._replace(
        steps_per_second=5, game=GameIdentity(settings.id, "synonyms" * settings.synonyms)
    )
