"""Atari games in the two standard protocols."""

from collections.abc import Callable
from operator import itemgetter
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env
from jaxrl.core.values import AS_LIST, DISTINCT, OR_NONE, Index, Integer
from jaxrl.envs import silhouettes
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, build_pool, task_spec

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
HALF_SCREEN = (105, silhouettes.SIZE, 2)
COURT = slice(17, 17 + silhouettes.SIZE)  # Its rows between Pong's walls.
FrameSize = Annotated[Integer, Field(ge=8, le=160)]


class Settings(PoolSettings):
    protocol: Literal["classic", "sticky"] = "classic"
    """The rules: classic has random starts and ends an episode with each life; sticky
    repeats a quarter of the actions."""
    observation: Literal["pixels", "ram", "pair", "difference"] = "pixels"
    """A stack of four grey frames, the 128 bytes of RAM, or silhouettes of the last two frames."""
    frame_size: FrameSize = FRAME_SIZE
    """The height and width of the frames."""
    actions: Annotated[Annotated[tuple[Index, ...], AS_LIST, DISTINCT] | None, OR_NONE] = None
    """A subset of the game's actions, such as 2,3."""

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        if self.observation != "pixels" and self.frame_size != FRAME_SIZE:
            seen = "RAM" if self.observation == "ram" else f"a {self.observation}"
            raise ValueError(f"env.frame_size does nothing for {seen}: leave it at {FRAME_SIZE}")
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


def _pair(fields: Fields) -> np.ndarray:
    """A frame's background is its median, since that fills over half of it."""
    grey = fields["obs"][:, COURT]
    sample = np.sort(grey[:, ::5, ::5].reshape(len(grey), -1, 2), axis=1)
    return silhouettes.against(grey, sample[:, None, None, sample.shape[1] // 2])


def _view(settings: Settings) -> tuple[tuple[int, ...], ArraySpec, Callable[[Fields], np.ndarray]]:
    """The stack that envpool should draw, the observation, and how the one becomes the other."""
    stack, square = (settings.frame_size, settings.frame_size, STACK), (silhouettes.SIZE,) * 2
    if settings.observation == "pair":
        return HALF_SCREEN, ArraySpec((*square, 2), np.uint8, stacked=True), _pair
    if settings.observation == "difference":
        spec = ArraySpec((*square, 1), np.int8)
        return HALF_SCREEN, spec, lambda fields: silhouettes.difference(_pair(fields))
    if settings.observation == "ram":
        return stack, RAM, itemgetter("ram")
    return stack, ArraySpec(stack, np.uint8, stacked=True), itemgetter("obs")


def make(settings: Settings) -> Env:
    available = task_spec(settings.id).action_space.n
    actions = np.array(settings.actions or range(available))
    if actions.max() >= available:
        raise InputError(f"env.actions: {settings.id} has only the actions 0 to {available - 1}")
    (height, width, frames), observation, observe = _view(settings)
    options = PROTOCOLS[settings.protocol] | {
        "img_height": height,
        "img_width": width,
        "stack_num": frames,
        "max_episode_steps": MAX_GAME_STEPS,
    }

    def read(*results: Any) -> Fields:
        fields = decode(*results)
        return fields | {"obs": observe(fields)}

    simulator = Simulator(lambda seeds: build_pool(settings, seeds, **options), read, actions.take)
    env = bridge(simulator, settings.num_envs, observation, DiscreteSpec(len(actions)), INFO)
    return env._replace(steps_per_second=15, action_names=tuple(map(str, actions)))
