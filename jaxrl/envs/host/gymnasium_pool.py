"""Gymnasium's environments behind the few methods of an envpool that the bridge uses."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.core.errors import InputError
from jaxrl.envs.host.gymnasium_wrappers import Score, tap_score

_made: weakref.WeakValueDictionary[int, gymnasium.Env] = weakref.WeakValueDictionary()


def fresh(env: gymnasium.Env) -> gymnasium.Env:
    """Refuses a game that a factory has given before, since several slots would step it."""
    if id(env.unwrapped) in _made:
        raise InputError(
            f"the environment's factory gave the same {type(env.unwrapped).__name__} twice; "
            "it should make a new one at each call"
        )
    _made[id(env.unwrapped)] = env.unwrapped
    return env


def as_arrays(space: spaces.Space, obs: Any) -> Any:
    """Boxes keep their shapes, dictionaries their names, and the rest is flat and one-hot."""
    if isinstance(space, spaces.Dict):
        if lacking := space.keys() - obs.keys():
            raise InputError(f"an observation lacks {min(lacking)!r}, which its space declares")
        return {name: as_arrays(part, obs[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        parts = jax.tree.leaves([as_arrays(*pair) for pair in zip(space, obs, strict=True)])
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)
    given = np.asarray(obs)
    if not isinstance(space, spaces.Box):
        whole = given.astype(space.dtype)
        whole = whole.reshape(space.shape) if whole.size == math.prod(space.shape or ()) else whole
        if (whole != given).any() or not space.contains(whole):
            raise InputError(f"the observation {obs} is not in its space, {space}")
        return np.asarray(spaces.flatten(space, whole), np.float32)
    array = given.astype(np.uint8 if space.dtype == np.uint8 else np.float32)
    if array.shape != space.shape:
        raise InputError(f"an observation has shape {array.shape}, and its space {space.shape}")
    if array.dtype == np.uint8 != given.dtype and (array != given).any():
        raise InputError(
            f"an observation has {given.dtype} values from {given.min():g} to {given.max():g}, "
            "which do not fit its space of uint8; declare float32, or give whole numbers to 255"
        )
    if array.dtype == np.float32 and not np.isfinite(array).all():
        raise InputError("the environment gave an observation that is not finite")
    return np.atleast_1d(array)


def as_action(space: Any, action: np.ndarray) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start) + int(action)
    if isinstance(space, spaces.Box):
        real = np.issubdtype(space.dtype, np.floating)
        values = np.reshape(action if real else np.rint(action), space.shape)
        # A bound may have no exact float32.
        return np.asarray(np.clip(values, space.low, space.high), space.dtype)
    choices = np.unravel_index(action, space.nvec.ravel())
    return np.reshape(choices, space.shape).astype(space.dtype) + space.start


def _close_all(envs: dict[int, gymnasium.Env]) -> None:
    for env in envs.values():
        env.close()


class GymnasiumPool:
    """A slot's environment is made, and seeded, at its first step."""

    def __init__(self, make: Callable[[], gymnasium.Env], seeds: list[int]) -> None:
        self._make, self._seeds = make, seeds
        self._envs: dict[int, gymnasium.Env] = {}
        self._scores: dict[int, Score | None] = {}
        self._playing: set[int] = set()
        weakref.finalize(self, _close_all, self._envs)

    def send(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self._sent = actions, slots

    def recv(self) -> tuple[Any, ...]:
        return self.step(*self._sent)

    def step(self, actions: np.ndarray, slots: np.ndarray) -> tuple[Any, ...]:
        try:
            obs, *rest = zip(*map(self._step_one, slots.tolist(), actions), strict=True)
        except InputError:
            raise
        except Exception as error:
            error.add_note("The environment raised this. Once it is mended, the run can resume.")
            raise
        return jax.tree.map(lambda *x: np.stack(x), *obs), *map(np.array, rest)

    def _step_one(self, slot: int, action: np.ndarray) -> tuple[Any, ...]:
        seed = None
        if slot not in self._envs:
            self._envs[slot], seed = fresh(self._make()), self._seeds[slot]
            self._scores[slot] = tap_score(self._envs[slot])
        env = self._envs[slot]
        reward: Any
        if resets := slot not in self._playing:
            obs, reward, ended, cut = env.reset(seed=seed)[0], 0.0, False, False
        else:
            obs, reward, ended, cut, _ = env.step(as_action(env.action_space, action))
        (self._playing.discard if ended or cut else self._playing.add)(slot)
        reward = np.float32(np.asarray(reward).item())
        if not math.isfinite(reward):
            raise InputError("the environment gave a reward that is not finite")
        score = np.float32(tap.take() * (not resets)) if (tap := self._scores[slot]) else reward
        return as_arrays(env.observation_space, obs), reward, bool(ended), bool(cut), score

    def render(self, slots: np.ndarray) -> np.ndarray:
        if self._envs[slots[0]].render_mode != "rgb_array":
            raise InputError("to be shown, a Gymnasium environment needs render_mode='rgb_array'")
        screens: list[Any] = [self._envs[slot].render() for slot in slots]
        return np.stack(screens)
