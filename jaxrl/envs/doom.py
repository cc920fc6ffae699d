"""ViZDoom's scenarios, seen as one grey frame beside the ammunition and health.

Its engine writes into the working directory, aborts Python on Ctrl-C, and outlives a killed parent.
So each pool is in a process of its own.
"""

import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env
from jaxrl.core.values import OptionalNames, Real
from jaxrl.envs.atari import FRAME_SIZE, FrameSize
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, pool_builder, task_spec
from jaxrl.envs.host.remote import Remote

FRAME_SKIP, FRAMES_PER_SECOND = 4, 35
DEFAULT_FRAMES = 2100
NOTHING = "NOTHING"
# envpool reports nothing of an episode's last step, and none of a scenario's own rewards. Only
# success ends these early, so each is given with its score for that and for each frame.
GOALS = {
    **dict.fromkeys(["Basic-v1", "SimplerBasic-v1", "RocketBasic-v1"], (100, -1)),
    "BasicAudio-v1": (100, -1),
    "BasicNotifications-v1": (100, -1),
    "PredictPosition-v1": (1, -0.001),
    "MyWayHome-v1": (1, -0.0001),
}
# Nothing can be killed in these, and each frame alive scores 1.
SURVIVAL = (
    "D1Basic-v1",
    "D2Navigation-v1",
    "HealthGathering-v1",
    "HealthGatheringSupreme-v1",
    "TakeCover-v1",
)
SECONDS_TO_ANSWER = 120  # Engines answer in milliseconds, and start in a second or so each.
UNPLAYABLE = ("Cig-v1", "MultiDuel-v1", "VizdoomCustom-v1")  # They need others, or a map.
COUNTERS = ("KILLCOUNT", "HITCOUNT", "AMMO2", "HEALTH")
DISPLAY = "\nscreen_resolution = RES_160X120\nscreen_format = GRAY8\n"


class Settings(PoolSettings):
    frame_size: FrameSize = FRAME_SIZE
    """The height and width of the screen."""
    actions: OptionalNames = None
    """The buttons of each action, such as ATTACK,MOVE_LEFT+SPEED; each button alone, if unset."""
    kill_reward: Real = 1.0
    """What the learner is paid for a kill."""
    hit_reward: Real = 0.0
    """What it is paid for a hit."""
    shot_reward: Real = 0.0
    """What it is paid for using ammunition."""
    pickup_reward: Real = 0.0
    """What it is paid for any gain of ammunition or health."""
    death_reward: Real = 0.0
    """What it is paid for dying."""

    def unused_keys(self) -> dict[str, str]:
        keys = [f"env.{key}" for key in type(self).model_fields if key.endswith("_reward")]
        return dict.fromkeys(keys, "env.id") if self.id in GOALS else {}


class Pool:
    """Rewards come from the changes in the game's counters."""

    def __init__(self, settings: Settings, scenario: str, frames: int, seeds: list[int]) -> None:
        options = {
            "cfg_path": "scenario.cfg",
            "img_height": settings.frame_size,
            "img_width": settings.frame_size,
            "stack_num": 1,
            "frame_skip": FRAME_SKIP,
            "max_episode_steps": frames // FRAME_SKIP,
        }
        make = pool_builder(settings, seeds, **options)

        def build() -> Any:
            Path("scenario.cfg").write_text(scenario + DISPLAY)
            Path("_vizdoom").mkdir()  # Engines race to make it, and one that loses crashes.
            return make()

        self._settings, self._remote = (
            settings,
            Remote(build, engine="vizdoom", patience=SECONDS_TO_ANSWER + len(seeds)),
        )
        self._counters = np.zeros((len(seeds), len(COUNTERS)))
        self.render = self._remote.render

    def send(self, buttons: np.ndarray, slots: np.ndarray) -> None:
        self._slots = slots
        self._remote.send(buttons, slots)

    def recv(self) -> tuple[Fields]:
        screen, _, ended, cut, info = self._remote.recv()
        settings, counters = self._settings, np.stack([info[name] for name in COUNTERS], 1)
        begun = info["elapsed_step"] > 0
        kills, hits, ammo, health = (counters - self._counters[self._slots]).T * begun
        self._counters[self._slots] = counters
        if settings.id in GOALS:
            success, frame = GOALS[settings.id]
            score = (success * ended + FRAME_SKIP * frame) * begun
            reward = score / success
        else:
            score = FRAME_SKIP * begun if settings.id in SURVIVAL else kills.clip(0)
            reward = settings.kill_reward * kills.clip(0) + settings.hit_reward * hits.clip(0)
            reward += score / 100 if settings.id in SURVIVAL else 0
            reward += settings.pickup_reward * ((ammo > 0) | (health > 0))
            reward += settings.shot_reward * (ammo < 0) + settings.death_reward * ended
        gauges = {"ammo": counters[:, 2:3], "health": counters[:, 3:]}
        fields = {
            "obs": {"screen": np.moveaxis(screen, 1, -1)}
            | {name: x.astype(np.float32) for name, x in gauges.items()},
            "reward": reward.astype(np.float32),
            "discount": (~ended).astype(np.float32),
            "last": ended | cut,
            "raw_reward": score.astype(np.float32),
        }
        return (fields,)


@functools.cache
def _check_engine(path: str) -> None:
    """envpool would end the process if the engine could not start."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            needs = subprocess.run(
                ["ldd", path], cwd=scratch, capture_output=True, text=True
            ).stdout
        except FileNotFoundError:
            return
    if missing := re.findall(r"(\S+) => not found", needs):
        raise InputError(
            f"ViZDoom needs the system's {', '.join(missing)}: install the package that has it "
            f"(on Debian, `apt-file search {missing[0]}` names it)"
        )


def _presses(actions: tuple[str, ...], buttons: list[str]) -> np.ndarray:
    pressed = [[] if action == NOTHING else action.split("+") for action in actions]
    for name in sum(pressed, []):  # noqa: RUF017
        if name not in buttons:
            raise InputError(f"env.actions: {unknown('button', name, buttons)}")
    return np.array([[button in names for button in buttons] for names in pressed], float)


def make(settings: Settings) -> Env:
    config = task_spec(settings.id).config
    _check_engine(config.vzd_path)
    scenario = re.sub("#.*", "", Path(config.cfg_path).read_text())
    listed = re.findall(r"available_buttons\s*=\s*\{(.*?)\}", scenario, re.S)[-1].split()
    limit = re.search(r"episode_timeout\s*=\s*([1-9]\d*)", scenario)
    actions = settings.actions or (NOTHING, *listed)
    build = functools.partial(Pool, settings, scenario, int(limit[1]) if limit else DEFAULT_FRAMES)
    simulator = Simulator(build, dict, _presses(actions, listed).__getitem__)
    screen, gauge = ArraySpec((settings.frame_size,) * 2 + (1,), np.uint8), ArraySpec((1,))
    specs = {"screen": screen, "ammo": gauge, "health": gauge}
    info = {"raw_reward": ArraySpec(())}
    env = bridge(simulator, settings.num_envs, specs, DiscreteSpec(len(actions)), info)
    return env._replace(steps_per_second=FRAMES_PER_SECOND / FRAME_SKIP, action_names=actions)
