"""Procgen's games, in colour at 64x64."""

from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from jaxrl.envs import control
from jaxrl.envs.bridge import bridge
from jaxrl.envs.emulators import Fields, Simulator
from jaxrl.envs.pools import PoolSettings, build_pool, task_spec
from jaxrl.errors import InputError
from jaxrl.settings import Integer
from jaxrl.types import ArraySpec, DiscreteSpec, Env


class Settings(PoolSettings):
    levels: Annotated[Integer, Field(ge=0, lt=2**31)] = 0  # 0 is all of them.

    def for_evaluation(self) -> Self:
        return self.model_copy(update={"levels": 0})


def _decode(screen: np.ndarray, *rest: Any) -> Fields:
    return control.decode(np.moveaxis(screen, 1, -1), *rest)


def make(settings: Settings) -> Env:
    try:
        actions = DiscreteSpec(int(task_spec(settings.id).action_space.n))
    except ImportError:
        raise InputError(
            f"{settings.id} needs the system's Qt 5: on Debian, apt install libqt5gui5"
        ) from None
    simulator = Simulator(partial(build_pool, settings, num_levels=settings.levels), _decode)
    env = bridge(simulator, settings.num_envs, ArraySpec((64, 64, 3), np.uint8), actions, {})
    return env._replace(steps_per_second=15)
