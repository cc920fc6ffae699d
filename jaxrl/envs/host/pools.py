"""What all of envpool's tasks share: loading it, naming tasks and building pools."""

import contextlib
import ctypes
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any

from pydantic import Field

from jaxrl.core.cores import cores
from jaxrl.core.settings import EnvSettings
from jaxrl.core.values import Integer

# MuJoCo can render only if this was loaded, globally, before envpool.
with contextlib.suppress(OSError):
    ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)

import envpool
from envpool.registration import registry

# envpool describes its float32 spaces to Gymnasium in float64, which is harmless.
warnings.filterwarnings("ignore", ".*precision lowered by casting to float32", module="gymnasium")


class PoolSettings(EnvSettings):
    threads: Annotated[Integer, Field(ge=0, le=1024)] = 0
    """Emulator threads; 0 is one for each core that the process was given."""


def task_ids(family: str) -> list[str]:
    """The ids in one of envpool's packages, without aliases such as "phys2d/CartPole-v1"."""
    specs = registry.specs.items()
    return [id for id, (package, *_) in specs if package == f"envpool.{family}" and "/" not in id]


@cache  # On Atari it loads the game.
def task_spec(id: str, **options: Any) -> Any:
    return envpool.make_spec(id, **options)


def build_pool(settings: PoolSettings, seeds: list[int], **options: Any) -> Any:
    return pool_builder(settings, seeds, **options)()


def pool_builder(settings: PoolSettings, seeds: list[int], **options: Any) -> Callable[[], Any]:
    """Another process can call this without importing jaxrl."""
    return partial(
        envpool.make_gymnasium,
        settings.id,
        num_envs=len(seeds),
        env_seed=seeds,
        num_threads=min(settings.threads or cores(), len(seeds)),
        render_mode="rgb_array",
        **options,
    )
