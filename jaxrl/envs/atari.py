"""Atari games in the standard protocols."""

import warnings
from collections.abc import Callable
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env
from jaxrl.core.values import AS_LIST, DISTINCT, OR_NONE, Index, Integer
from jaxrl.envs import silhouettes
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, build_pool, task_spec

FRAME_SIZE = 84
STACK = 4
# These draw 214 to 250 rows, and envpool shows the first 210.
TALL = (  # noqa: SIM905
    "Adventure AirRaid Carnival JourneyEscape KeystoneKapers KingKong Klax LaserGates MrDo Pacman "
    "Pooyan SirLancelot SpaceWar"
).split()
NOOP, FIRE = 0, 1
# In these games' own sets of actions, number 1 is a direction.
WITHOUT_FIRE = (  # noqa: SIM905
    "Asterix CrazyClimber Freeway Frogger JourneyEscape Koolaid KungFuMaster LostLuggage MsPacman "
    "Pacman Skiing Surround Tutankham"
).split()
MAX_GAME_STEPS = 27_000  # 108,000 frames.
PROTOCOLS: dict[str, dict[str, Any]] = {
    # Mnih et al. 2015, with the FIRE at each reset that OpenAI Baselines added.
    "classic": {
        "repeat_action_probability": 0.0,
        "noop_max": 30,
        "use_fire_reset": True,
        "episodic_life": True,
    },
    # Kaiser et al. 2020, as the published runs of the benchmark play it.
    "atari100k": {
        "repeat_action_probability": 0.0,
        "noop_max": 30,
        "use_fire_reset": False,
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
    protocol: Literal["classic", "sticky", "atari100k"] = "classic"
    """The rules: classic has random starts and ends an episode with each life; sticky
    repeats a quarter of the actions; atari100k is classic without FIRE at a reset."""
    observation: Literal["pixels", "ram", "pair", "difference"] = "pixels"
    """A stack of four grey frames, the 128 bytes of RAM, or silhouettes of the last two frames."""
    frame_size: FrameSize = FRAME_SIZE
    """The height and width of the frames."""
    actions: Annotated[Annotated[tuple[Index, ...], AS_LIST, DISTINCT] | None, OR_NONE] = None
    """A subset of the game's actions, such as 2,3."""

    _evaluating: bool = PrivateAttr(default=False)

    def for_evaluation(self) -> Self:
        settings = self.model_copy()
        settings._evaluating = True
        return settings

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


class Lives:
    """A pool of whole games, with an episode for each life.

    envpool's own reset after a lost life plays on unseen, and drops the points that it wins. Here
    that reset is an ordinary step, with a fixed action, so every point counts.
    """

    def __init__(self, pool: Any, size: int, restart: int) -> None:
        self._pool, self._restart, self.render = pool, restart, pool.render
        self._lives, self._just_lost = np.zeros(size, int), np.zeros(size, bool)

    def send(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self._slots = slots
        self._pool.send(np.where(self._just_lost[slots], self._restart, actions), slots)

    def recv(self) -> tuple[Any, ...]:
        stack, reward, ended, cut, info = self._pool.recv()
        lost = (info["lives"] < self._lives[self._slots]) & (info["lives"] > 0) & ~(ended | cut)
        self._lives[self._slots] = np.where(ended | cut, 0, info["lives"])
        self._just_lost[self._slots] = lost
        return stack, reward, ended | lost, cut, info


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
    if (game := settings.id.removesuffix("-v5")) in TALL and settings.observation != "ram":
        warnings.warn(
            f"envpool crops the screen of {game} at 210 rows, so the agent cannot see what is "
            "below; env.observation=ram has the whole game",
            stacklevel=1,
        )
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

    def build(seeds: list[int]) -> Any:
        if not (settings._evaluating and options["episodic_life"]):
            return build_pool(settings, seeds, **options)
        whole_games = build_pool(settings, seeds, **options | {"episodic_life": False})
        fires = options["use_fire_reset"] and game not in WITHOUT_FIRE
        return Lives(whole_games, len(seeds), FIRE if fires else NOOP)

    simulator = Simulator(build, read, actions.take)
    env = bridge(simulator, settings.num_envs, observation, DiscreteSpec(len(actions)), INFO)
    return env._replace(steps_per_second=15, action_names=tuple(map(str, actions)))
