"""Procgen's games, in colour at 64x64."""

from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec, DiscreteSpec, Env, GameIdentity
from jaxrl.core.values import Integer
from jaxrl.envs import control
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.pools import PoolSettings, build_pool, task_spec


class Settings(PoolSettings):
    training_keys: ClassVar[tuple[str, ...]] = ("levels",)

    levels: Annotated[Integer, Field(ge=0, lt=2**31)] = 0
    """How many levels to train on; 0 is all. Evaluation plays all."""

    @property
    def rules(self) -> str:
        return f"levels={self.levels}"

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
    return env._replace(steps_per_second=15, game=GameIdentity(settings.id, settings.rules))
