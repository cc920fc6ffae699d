"""The open sets of emulators, and the handles by which a program on the device names them.

A handle is the set's number and how often it has stepped. The count orders the callbacks, and
shows when a state that was used already is used again.
"""

import itertools

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import ArraySpec
from jaxrl.envs.host.emulators import Emulators

HANDLE = ArraySpec((2,), np.uint32)

_open: dict[int, Emulators] = {}
_numbers = itertools.count(1)  # 0 marks a closed state.


def adopt(emulators: Emulators, axes: tuple[int, ...]) -> np.ndarray:
    number = next(_numbers)
    _open[number] = emulators
    return np.full((*axes, 2), [number, emulators.steps % 2**32], np.uint32)


def after_step(handle: np.ndarray) -> np.ndarray:
    return handle + np.array([0, 1], np.uint32)


def is_closed(handle: jax.Array) -> jax.Array:
    return (handle[..., 0] == 0).astype(np.uint32)


def look_up(handle: np.ndarray) -> Emulators:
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
    return emulators


def close(handle: np.ndarray) -> np.ndarray:
    # Dropping the last reference is what ends a pool's threads; its close() does not.
    for number in np.unique(handle[..., 0]).tolist():
        _open.pop(number, None)
    return np.zeros_like(handle)
