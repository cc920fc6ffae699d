"""Emulators on the host as an Env.

The state is a handle: the number of a set of emulators, and how often they have stepped. The
count orders the callbacks, and shows when a state that was used already is used again.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.actions import checked_actions, within_bounds
from jaxrl.envs.callback import host_function
from jaxrl.envs.emulators import Emulators, Fields, Simulator
from jaxrl.errors import InputError
from jaxrl.types import ActionSpec, ArraySpec, Env, Key, Progress, TimeStep, one_action

HANDLE = ArraySpec((2,), np.uint32)

_open: dict[int, Emulators] = {}
_numbers = itertools.count(1)  # 0 marks a closed state.


def _handle(number: int, axes: tuple[int, ...]) -> np.ndarray:
    return np.full((*axes, 2), [number, _open[number].steps % 2**32], np.uint32)


def _adopt(emulators: Emulators) -> int:
    number = next(_numbers)
    _open[number] = emulators
    return number


def _look_up(handle: np.ndarray) -> tuple[int, Emulators]:
    rows = handle.reshape(-1, 2)
    number, steps = rows[0].tolist()
    if number not in _open:
        raise InputError("this environment state is closed; reset to get a new one")
    emulators = _open[number]
    if len(rows) != len(emulators.keys) or (rows != rows[0]).any():
        raise InputError(
            "environment states must be used in the batch in which they were reset: "
            f"this one was reset with {len(emulators.keys)} keys, and is used with {len(rows)}"
        )
    if steps != emulators.steps % 2**32:
        raise InputError(
            f"this environment state is old: it is from step {steps - 1}, and its emulators, "
            f"which cannot go back, are at step {emulators.steps - 1}"
        )
    return number, emulators


def _close(handle: np.ndarray) -> np.ndarray:
    # Dropping the last reference is what ends a pool's threads; its close() does not.
    for number in np.unique(handle[..., 0]).tolist():
        _open.pop(number, None)
    return np.zeros_like(handle)


def _timestep(fields: dict[str, Any]) -> TimeStep:
    info = dict(fields)
    return TimeStep(*[info.pop(name) for name in TimeStep._fields[:-1]], info=info)  # type: ignore[misc]


def _unflatten(fields: Fields, axes: tuple[int, ...]) -> Fields:
    return {name: x.reshape((*axes, *x.shape[1:])) for name, x in fields.items()}


def bridge(
    simulator: Simulator,
    num_envs: int,
    observation_spec: ArraySpec,
    action_spec: ActionSpec,
    info_specs: dict[str, ArraySpec],
) -> Env:
    real, flag = ArraySpec((), np.float32), ArraySpec((), np.bool_)
    specs = {"obs": observation_spec, "reward": real, "discount": real, "first": flag, "last": flag}
    results = (
        HANDLE,
        {
            name: ArraySpec((num_envs, *spec.shape), spec.dtype)
            for name, spec in (specs | info_specs).items()
        },
    )
    action = one_action(action_spec)

    def play(number: int, actions: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, Fields]:
        fields = _open[number].step(actions)
        return _handle(number, axes), _unflatten(fields, (*axes, num_envs))

    def host_reset(keys: np.ndarray) -> tuple[np.ndarray, Fields]:
        emulators = Emulators(simulator, keys.reshape(-1, keys.shape[-1]).copy(), num_envs)
        ignored = np.zeros((emulators.size, *action.shape), action.dtype)
        return play(_adopt(emulators), ignored, keys.shape[:-1])

    def host_step(handle: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Fields]:
        number, _ = _look_up(handle)
        actions = within_bounds(actions.reshape(-1, *action.shape), action_spec)
        return play(number, actions.astype(action.dtype), handle.shape[:-1])

    call_reset, call_step = host_function(host_reset, results), host_function(host_step, results)

    def reset(key: Key) -> tuple[jax.Array, TimeStep]:
        state, fields = call_reset(jax.random.key_data(key))
        return state, _timestep(fields)

    def step(state: jax.Array, actions: jax.Array) -> tuple[jax.Array, TimeStep]:
        actions = checked_actions(actions, (*state.shape[:-1], num_envs), action_spec)
        state, fields = call_step(state, actions)
        return state, _timestep(fields)

    def render(state: jax.Array) -> np.ndarray:
        screens = _look_up(np.asarray(state))[1].render()
        return screens.reshape(*state.shape[:-1], num_envs, *screens.shape[1:])

    def snapshot(state: jax.Array) -> Fields:
        return _unflatten(_look_up(np.asarray(state))[1].snapshot(), state.shape[:-1])

    def restore(saved: Fields, progress: Progress = lambda done, total: None) -> jax.Array:
        axes = saved["steps"].shape
        rows = {name: x.reshape(-1, *x.shape[len(axes) :]) for name, x in saved.items()}
        return jnp.asarray(_handle(_adopt(Emulators.replay(simulator, rows, progress)), axes))

    close = host_function(_close, HANDLE)
    return Env(
        num_envs, observation_spec, action_spec, reset, step, render, close, snapshot, restore
    )
