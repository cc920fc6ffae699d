"""Any Gymnasium environment, named as in `gymnasium:CartPole-v1` or made by a factory."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import Field

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.settings import EnvSettings
from jaxrl.core.types import ActionSpec, ArraySpec, BoxSpec, DiscreteSpec, Env
from jaxrl.core.values import Integer
from jaxrl.envs import control
from jaxrl.envs.host.bridge import bridge
from jaxrl.envs.host.emulators import Fields, Simulator
from jaxrl.envs.host.gymnasium_pool import GymnasiumPool, as_arrays, fresh
from jaxrl.envs.host.gymnasium_wrappers import check_no_statistics, tap_score
from jaxrl.envs.host.remote import Remotes

PREFIX = "gymnasium:"
MAX_ACTIONS = 2**24


class Settings(EnvSettings):
    processes: Annotated[Integer, Field(ge=0, le=1024)] = 0
    """Subprocesses that step the environments; with 0, this process does."""


def _spec(id: str) -> EnvSpec:
    # Only a registered name: Gymnasium's "module:name" would let a run's folder import code.
    if (spec := gymnasium.registry.get(id.removeprefix(PREFIX))) is None:
        mistyped = unknown("env.id", id.removeprefix(PREFIX), gymnasium.registry, PREFIX)
        raise InputError(f"{mistyped} (for your own, give --plugin the module that registers it)")
    return spec


def definition(id: str) -> tuple[Any, ...]:
    """What makes the game, and then the rest of what it was registered with."""
    spec = _spec(id)
    maker: Any = spec.entry_point
    with suppress(gymnasium.error.DependencyNotInstalled, ImportError):  # `make` says so.
        maker = load_env_creator(maker) if isinstance(maker, str) else maker
    return maker, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers


def make(settings: Settings) -> Env:
    spec = _spec(settings.id)
    try:
        example = gymnasium.make(spec)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"env.id = {settings.id} cannot be made: {error}") from None
    drawn = settings._shown and "rgb_array" in example.metadata.get("render_modes", ())
    options: dict[str, Any] = {"render_mode": "rgb_array"} if drawn else {}
    return from_factory(partial(gymnasium.make, spec, **options), example, settings)


def from_factory(
    factory: Callable[[], gymnasium.Env], example: gymnasium.Env, settings: EnvSettings
) -> Env:
    """The example gives the spaces, and is closed."""
    space, actions = example.observation_space, example.action_space
    rate = example.metadata.get("render_fps") or 30
    fresh(example).close()
    check_no_statistics(example)
    info = {"raw_reward": ArraySpec(())} if tap_score(example) else {}
    _check_observations(space)
    specs = jax.tree.map(lambda x: ArraySpec(x.shape, x.dtype), as_arrays(space, space.sample()))

    def build(seeds: list[int]) -> Any:
        pool, processes = partial(GymnasiumPool, factory, seeds), getattr(settings, "processes", 0)
        return Remotes(pool, min(processes, len(seeds))) if processes else pool()

    def decode(*results: Any) -> Fields:
        return control.decode(*results) | dict.fromkeys(info, results[-1])

    env = bridge(Simulator(build, decode), settings.num_envs, specs, _actions(actions), info)
    return env._replace(steps_per_second=rate)


def _check_observations(space: spaces.Space) -> None:
    if isinstance(space, spaces.Dict):
        for part in space.values():
            _check_observations(part)
    elif not isinstance(
        space,
        spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Tuple,
    ):
        raise InputError(f"observations cannot be a {type(space).__name__}: wrap them as a Box")


def _actions(space: spaces.Space) -> ActionSpec:
    if isinstance(space, spaces.Box):
        return _box(space)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"actions should be Discrete, MultiDiscrete or a Box, not {space}")
    count = math.prod(
        np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    )
    if count > MAX_ACTIONS:
        raise InputError(
            f"the action space, a {type(space).__name__}, has {count:,} combinations, and an agent "
            f"can have outputs for at most {MAX_ACTIONS:,}"
        )
    return DiscreteSpec(count)


def _box(space: spaces.Box) -> BoxSpec:
    """Integers are rounded, so half a step more at each end gives every one an equal share."""
    low, high = (x.ravel().astype(float) for x in (space.low, space.high))
    whole = not np.issubdtype(space.dtype, np.floating)
    if np.isfinite([low, high]).all():  # Agents refuse the rest.
        with np.errstate(over="ignore", invalid="ignore"):
            finest = np.spacing(np.abs([low, high, high - low]).max(0).astype(np.float32))
            reachable = finest <= (1 / 4 if whole else (high - low) / 256)
        if not (reachable | (low == high)).all():
            raise InputError(
                f"the action space {space} has bounds that float32 cannot cover evenly; "
                "rescale it with gymnasium.wrappers.RescaleAction or TransformAction"
            )
    return BoxSpec(tuple((low - whole / 2).tolist()), tuple((high + whole / 2).tolist()))
