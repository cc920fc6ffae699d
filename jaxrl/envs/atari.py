"""Atari games on envpool's emulators."""

from collections.abc import Callable
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env, GameIdentity
from jaxrl.core.values import AS_LIST, DISTINCT, Index, Integer
from jaxrl.envs import silhouettes
from jaxrl.envs.atari_rules import RuleSettings
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import build_pool, task_spec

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
FRAMES_PER_SECOND = 60
RAM = ArraySpec((128,), np.uint8)
INFO = {"raw_reward": ArraySpec(()), "game_over": ArraySpec((), np.bool_), "ram": RAM}
HALF_SCREEN = (105, silhouettes.SIZE, 2)
COURT = slice(17, 17 + silhouettes.SIZE)  # Its rows between Pong's walls.
FrameSize = Annotated[Integer, Field(ge=8, le=160)]


class Settings(RuleSettings):
    observation: Literal["pixels", "ram", "pair", "difference"] = "pixels"
    """A stack of four frames, the 128 bytes of RAM, or silhouettes of the last two frames."""
    frame_size: FrameSize = FRAME_SIZE
    """The height and width of the frames."""
    grayscale: bool = True
    """With false, the frames are in colour, and a stack is [height, width, 3, 4]."""
    actions: Annotated[tuple[Index, ...], AS_LIST, DISTINCT] | None = None
    """A subset of the game's actions, such as 2,3."""

    cropped: bool = False
    """Play from pixels though envpool shows only the first 210 rows of this game's screen."""
    envpool_lives: bool = False
    """Leave the reset after a lost life to envpool, as CleanRL's scripts do. It drops the points
    that are won meanwhile from training's scores."""

    training_keys: ClassVar[tuple[str, ...]] = ("envpool_lives",)

    def for_evaluation(self) -> Self:
        return self.model_copy(update={"envpool_lives": False})

    @model_validator(mode="after")
    def _frames_are_seen(self) -> "Settings":
        seen = "RAM" if self.observation == "ram" else f"a {self.observation}"
        if self.observation != "pixels" and self.frame_size != FRAME_SIZE:
            raise ValueError(f"env.frame_size does nothing for {seen}: leave it at {FRAME_SIZE}")
        if self.observation != "pixels" and not self.grayscale:
            raise ValueError(f"env.grayscale does nothing for {seen}: leave it true")
        if self.observation != "ram" and self.frame_skip == 1:
            raise ValueError(
                "env.frame_skip = 1 needs env.observation = ram: without a second frame to pool, "
                "envpool smears each screen over all that follow"
            )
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

    envpool's own reset after a lost life plays on unseen. It drops the points that it wins, and if
    the game ends meanwhile it begins the next. Here that reset is an ordinary step, with a fixed
    action, so every point and every game counts.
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


def _in_color(fields: Fields) -> np.ndarray:
    """envpool gives each frame's three colours in turn."""
    channels = fields["obs"]
    return channels.reshape(*channels.shape[:-1], STACK, 3).swapaxes(-1, -2)


def is_cropped(id: str, observation: str | None) -> bool:
    """Whether an agent would be blind to the foot of the game's screen."""
    return id.removesuffix("-v5") in TALL and observation != "ram"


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
    if not settings.grayscale:
        return stack, ArraySpec((*stack[:2], 3, STACK), np.uint8, stacked=True), _in_color
    return stack, ArraySpec(stack, np.uint8, stacked=True), itemgetter("obs")


def _count_actions(settings: Settings) -> int:
    try:
        return int(task_spec(settings.id, **settings.rules.variant()).action_space.n)
    except RuntimeError as error:
        keys = [key for key in ("mode", "difficulty") if getattr(settings, key) is not None]
        if not keys:
            raise
        asked = " with ".join(f"env.{key} = {getattr(settings, key)}" for key in keys)
        raise InputError(f"{settings.id} has no {asked}: {error}") from None


def make(settings: Settings) -> Env:
    rules, available = settings.rules, _count_actions(settings)
    actions = np.array(settings.actions or range(available))
    if actions.max() >= available:
        raise InputError(f"env.actions: {settings.id} has only the actions 0 to {available - 1}")
    game = settings.id.removesuffix("-v5")
    if is_cropped(settings.id, settings.observation) and not settings.cropped:
        raise InputError(
            f"envpool crops the screen of {game} at 210 rows, so an agent could not see what is "
            "below; env.observation=ram has the whole game, and env.cropped=true accepts the loss"
        )
    (height, width, frames), observation, observe = _view(settings)
    options = rules.pool_options() | {
        "img_height": height,
        "img_width": width,
        "stack_num": frames,
        "gray_scale": settings.grayscale,
    }

    def read(*results: Any) -> Fields:
        fields = decode(*results)
        reward = fields["reward" if rules.reward_clip else "raw_reward"]
        return fields | {"obs": observe(fields), "reward": reward}

    def build(seeds: list[int]) -> Any:
        if settings.envpool_lives or not rules.episodic_life:
            return build_pool(settings, seeds, **options)
        whole_games = build_pool(settings, seeds, **options | {"episodic_life": False})
        fires = rules.fire_reset and (rules.full_action_space or game not in WITHOUT_FIRE)
        return Lives(whole_games, len(seeds), FIRE if fires else NOOP)

    # The same number is another button among all 18, unless those are the game's own.
    full = rules.full_action_space and available != task_spec(settings.id).action_space.n
    simulator = Simulator(build, read, actions.take)
    env = bridge(simulator, settings.num_envs, observation, DiscreteSpec(len(actions)), INFO)
    return env._replace(
        steps_per_second=FRAMES_PER_SECOND / rules.frame_skip,
        action_names=tuple(f"{x} of all 18" if full else str(x) for x in actions),
        game=GameIdentity(settings.id, str(rules)),
    )
