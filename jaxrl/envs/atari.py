"""Atari games in the two standard protocols."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from jaxrl.envs.bridge import bridge
from jaxrl.envs.emulators import Fields, Simulator
from jaxrl.envs.pools import PoolSettings, build_pool, task_spec
from jaxrl.errors import InputError
from jaxrl.settings import AS_LIST, DISTINCT, OR_NONE, Index, Integer
from jaxrl.types import ArraySpec, DiscreteSpec, Env

FRAME_SIZE = 84
STACK = 4
MAX_GAME_STEPS = 27_000  # 108,000 frames.
PROTOCOLS: dict[str, dict[str, Any]] = {
    # Mnih et al. 2015, with the FIRE at each reset that OpenAI Baselines added.
    "classic": {
        "repeat_action_probability": 0.0,
        "noop_max": 30,
        "use_fire_reset": True,
        "episodic_life": True,
    },
    # Machado et al. 2018. For envpool, noop_max=1 is no random start, and 0 is undefined.
    "sticky": {
        "repeat_action_probability": 0.25,
        "noop_max": 1,
        "use_fire_reset": False,
        "episodic_life": False,
    },
}
RAM = ArraySpec((128,), np.uint8)
INFO = {"raw_reward": ArraySpec(()), "game_over": ArraySpec((), np.bool_), "ram": RAM}
FrameSize = Annotated[Integer, Field(ge=8, le=160)]


class Settings(PoolSettings):
    protocol: Literal["classic", "sticky"] = "classic"
    observation: Literal["pixels", "ram"] = "pixels"
    frame_size: FrameSize = FRAME_SIZE
    actions: Annotated[Annotated[tuple[Index, ...], AS_LIST, DISTINCT] | None, OR_NONE] = None

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        if self.observation == "ram" and self.frame_size != FRAME_SIZE:
            raise ValueError(f"env.frame_size does nothing for RAM: leave it at {FRAME_SIZE}")
        return self


def decode(
    stack: np.ndarray, reward: np.ndarray, ended: np.ndarray, cut: np.ndarray, info: dict[str, Any]
) -> Fields:
    # With episodic life `ended` may be just a life. And envpool reports a game that is lost on
    # its last allowed step as cut short.
    lost = info["terminated"].astype(bool)
    return {
        "obs": np.moveaxis(stack, 1, -1),
        "reward": np.sign(reward),
        "discount": (~(ended | lost)).astype(np.float32),
        "last": ended | cut,
        "raw_reward": reward,
        "game_over": (ended & lost) | cut,
        "ram": info["ram"],
    }


def make(settings: Settings) -> Env:
    available = task_spec(settings.id).action_space.n
    actions = np.array(settings.actions or range(available))
    if actions.max() >= available:
        raise InputError(f"env.actions: {settings.id} has only the actions 0 to {available - 1}")
    size = settings.frame_size
    options = PROTOCOLS[settings.protocol] | {
        "img_height": size,
        "img_width": size,
        "stack_num": STACK,
        "max_episode_steps": MAX_GAME_STEPS,
    }
    from_ram = settings.observation == "ram"

    def read(*results: Any) -> Fields:
        fields = decode(*results)
        return fields | {"obs": fields["ram"]} if from_ram else fields

    simulator = Simulator(lambda seeds: build_pool(settings, seeds, **options), read, actions.take)
    observation = RAM if from_ram else ArraySpec((size, size, STACK), np.uint8, stacked=True)
    env = bridge(simulator, settings.num_envs, observation, DiscreteSpec(len(actions)), INFO)
    return env._replace(steps_per_second=15)
