"""A run for a loop of the user's own, and a run as one function."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl.config.changes import (
    NotTraceableError,
    check_sweepable,
    differences,
    swept_value,
    tracing,
)
from jaxrl.config.checking import resolve
from jaxrl.core.errors import InputError, RunError
from jaxrl.core.extension import files_of
from jaxrl.core.settings import Config, flatten
from jaxrl.core.types import Key, Metrics, TrainState
from jaxrl.envs.host.bridge import has_emulators
from jaxrl.runs.devices.memory import check_fits
from jaxrl.runs.loading import open_loop
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.requests import exact_replay
from jaxrl.runs.storage.arrays import named_leaves, to_arrays
from jaxrl.runs.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.storage.files import local_path
from jaxrl.runs.storage.locks import locked
from jaxrl.runs.storage.slices import cut, only_rows
from jaxrl.runs.storage.states import pack, unpack
from jaxrl.runs.unread_keys import check_read
from jaxrl.training.loop import Loop, spread_key

Train = Callable[..., tuple[TrainState, Metrics]]


def train_function(config: Config, callback: Callable[[Metrics], Any] | None) -> Train:
    loop = open_loop(config)
    check_fits(loop)

    @partial(jax.jit, static_argnums=2)
    def whole_run(key: Key, values: dict[str, Any], fixed: tuple[tuple[str, float], ...]) -> Any:
        keys = {*values, *dict(fixed)}
        # On a copy, since the config that a function closes over never has the swept value.
        check_read(config.replace({"agent": config.agent.model_copy()}), loop.hooks, keys)
        with tracing(values):
            return loop.with_values(values | dict(fixed)).train(spread_key(key, values), callback)

    def train(key: Key, overrides: Mapping[str, Any] | None = None) -> tuple[TrainState, Metrics]:
        """Trains from a key to the end. `overrides` replaces float settings, and may be traced."""
        values = {
            name: _checked(config, name, x) for name, x in flatten(dict(overrides or {})).items()
        }
        try:
            result = whole_run(key, values, ())
        except NotTraceableError:  # Those that are plain numbers can still be compiled in.
            fixed = {name: x for name, x in values.items() if isinstance(x, float)}
            traced = {name: x for name, x in values.items() if name not in fixed}
            result = whole_run(key, traced, tuple(fixed.items()))
        if callback:
            jax.effects_barrier()
        return result

    return train


def _checked(config: Config, name: str, value: Any) -> Any:
    check_sweepable(config, name)
    if np.ndim(value):
        raise InputError(f"{name} should be one number; to try several, use jax.vmap")
    traced = isinstance(value, jax.core.Tracer)
    return value if traced else swept_value(config, name, np.asarray(value).item())


class Trainer:
    """A run for a loop of your own, from `make_trainer`.

    `init(key)` gives a `TrainState`, and `update(state)` the next one and its metrics. Both are
    jitted and can be vmapped. `num_updates` updates give the bits that `train(key)` gives.
    """

    def __init__(self, config: Config) -> None:
        self._loop = open_loop(config)
        check_fits(self._loop)
        self.config = config
        self.num_updates = config.num_updates
        self.init: Callable[[Key], TrainState] = jax.jit(self._loop.init)
        self.update: Callable[[TrainState], tuple[TrainState, Metrics]] = _updating(self._loop)

    def policy(self, state: TrainState) -> Policy:
        """The state's policy. Vmapped states give a policy whose arrays have the same axes."""
        agent, files = self._loop.agent, tuple(files_of(self._loop.hooks).items())
        return Policy(self.config, agent, agent.policy(state.agent), state.step, files)

    def close(self, state: TrainState) -> None:
        """Frees the state's emulators."""
        self._loop.env.close(state.env)

    def save(self, state: TrainState, path: str | os.PathLike[str]) -> None:
        """Adds a checkpoint to a folder, which keeps the newest `keep_checkpoints`."""
        step = int(np.max(state.updates)) * self.config.steps_per_update
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(state.params)):
            raise RunError(f"a weight is not finite at step {step}, so the state was not saved")
        items = pack(self._loop, state, to_arrays(self._loop.env.snapshot(state.env)))
        checkpoints = Checkpoints(local_path(path))
        if others := checkpoints.strangers():
            raise InputError(f"{path} holds other files, such as {others[0]}")
        with locked(checkpoints.path):
            if checkpoints.steps():
                newest = self._newest(checkpoints)
                if not np.array_equal(newest.items["learner"]["key"], state.key):
                    raise InputError(f"{path} holds checkpoints from another key")
                if newest.step == step and _same(newest.items, items):
                    return
                if newest.step >= step:
                    raise InputError(
                        f"{path} already holds step {newest.step}; this is step {step}"
                    )
                checkpoints.set_aside_after(newest.step)
            replay = cut(state.agent, state.updates.ndim)
            checkpoints.save(Checkpoint(step, items, {"settings": self.config.flat()}, replay))
            checkpoints.prune(self.config.keep_checkpoints)

    def restore(self, path: str | os.PathLike[str], accept_changes: bool = False) -> TrainState:
        """The newest whole state that `save` wrote there, with its emulators rebuilt.

        Environments that do not replay exactly are an error, unless `accept_changes`.
        """
        checkpoint = self._newest(Checkpoints(local_path(path)))
        like = jax.eval_shape(self.init, jax.random.key(0))
        with exact_replay(accept_changes):
            return unpack(self._loop, like, checkpoint.items, checkpoint.replay)

    def _newest(self, checkpoints: Checkpoints) -> Checkpoint:
        checkpoint = checkpoints.load_newest()
        if "settings" not in checkpoint.notes:
            raise InputError(f"{checkpoints.path} belongs to a run; use jaxrl resume")
        saved = resolve([checkpoint.notes["settings"]])
        ignored = {*saved.free_keys, "total_steps", "target_return", "target_by", "seeds"}
        if changes := differences(saved, self.config, ignored):
            raise InputError(f"{checkpoints.path} has other settings: {'; '.join(changes)}")
        return checkpoint


def _updating(loop: Loop) -> Callable[[TrainState], tuple[TrainState, Metrics]]:
    """A state with emulators can be updated only once, so its replay need not be copied."""
    like = jax.eval_shape(loop.init, jax.random.key(0))
    copying, row_names = jax.jit(loop.update), named_leaves(only_rows(like))
    if not (has_emulators(like.env) and row_names):
        return copying
    structure: Any = jax.tree.structure(like)
    is_row = [name in row_names for name in named_leaves(like)]

    @partial(jax.jit, donate_argnums=1)
    def in_place(rest: list[Any], rows: list[Any]) -> tuple[TrainState, Metrics]:
        leaves = [row if x is None else x for x, row in zip(rest, rows, strict=True)]
        return loop.update(structure.unflatten(leaves))

    def update(state: TrainState) -> tuple[TrainState, Metrics]:
        # As flat lists, since walking the tree in Python takes a tenth of a short update.
        leaves = list(zip(structure.flatten_up_to(state), is_row, strict=True))
        rest, rows = ([x if row == kind else None for x, row in leaves] for kind in (False, True))
        if any(_is_used_up(x) for x, row in leaves if row):
            raise InputError("this state has been updated already, and emulators cannot go back")
        return in_place(rest, rows)

    vars(update).update(lower=copying.lower, trace=copying.trace, eval_shape=copying.eval_shape)
    return update


def _is_used_up(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) and x.is_deleted()


def _same(first: Any, second: Any) -> bool:
    return bool(jax.tree.all(jax.tree.map(np.array_equal, first, second)))
