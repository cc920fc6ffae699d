"""A run for a loop of the user's own, and a run as one function."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.config.changes import check_sweepable, differences, swept_value, tracing
from jaxrl.config.checking import resolve
from jaxrl.errors import InputError, RunError
from jaxrl.evaluation import Policy
from jaxrl.runs.allocator import keep_freed_memory
from jaxrl.runs.arrays import to_arrays
from jaxrl.runs.borrowing import borrow
from jaxrl.runs.checkpoints import Checkpoint, Checkpoints
from jaxrl.runs.folder import locked
from jaxrl.runs.memory import check_fits
from jaxrl.runs.slices import cut
from jaxrl.runs.states import pack, unpack
from jaxrl.settings import Config, flatten
from jaxrl.training import Loop, spread_key
from jaxrl.types import Key, Metrics, TrainState

Train = Callable[..., tuple[TrainState, Metrics]]


def train_function(config: Config) -> Train:
    loop = Loop(borrow(config))
    check_fits(loop)
    whole_run = jax.jit(loop.train)

    def train(key: Key, overrides: Mapping[str, Any] | None = None) -> tuple[TrainState, Metrics]:
        """Trains from a key to the end. `overrides` replaces float settings, and may be traced."""
        if not overrides:
            return whole_run(key)
        values = flatten(dict(overrides))
        for name, value in values.items():
            check_sweepable(config, name)
            if np.ndim(value):
                raise InputError(f"{name} should be one number; to try several, use jax.vmap")
            if not isinstance(value, jax.core.Tracer):
                values[name] = swept_value(config, name, np.asarray(value).item())
        with tracing(values):
            return Loop(loop.config.replace(values)).train(spread_key(key, values))

    return train


class Trainer:
    """`init`, then `num_updates` calls of `update`, give the bits that `train(key)` gives."""

    def __init__(self, config: Config) -> None:
        self._loop = Loop(borrow(config))
        check_fits(self._loop)
        keep_freed_memory()
        self.config = config
        self.num_updates = config.num_updates
        self.init: Callable[[Key], TrainState] = jax.jit(self._loop.init)
        self.update: Callable[[TrainState], tuple[TrainState, Metrics]] = jax.jit(self._loop.update)

    def policy(self, state: TrainState) -> Policy:
        agent = self._loop.agent
        return Policy(self.config, agent, agent.policy(state.agent), state.step)

    def close(self, state: TrainState) -> None:
        """Frees the state's emulators."""
        self._loop.env.close(state.env)

    def save(self, state: TrainState, path: str | os.PathLike[str]) -> None:
        """Adds a checkpoint to a folder, which keeps the newest `keep_checkpoints`."""
        step = int(np.max(state.updates)) * self.config.steps_per_update
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(state.params)):
            raise RunError(f"a weight is not finite at step {step}, so the state was not saved")
        items = pack(self._loop, state, to_arrays(self._loop.env.snapshot(state.env)))
        checkpoints = Checkpoints(Path(path).expanduser())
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

    def restore(self, path: str | os.PathLike[str]) -> TrainState:
        """The newest whole state that `save` wrote there, with its emulators rebuilt."""
        checkpoint = self._newest(Checkpoints(Path(path).expanduser()))
        like = jax.eval_shape(self.init, jax.random.key(0))
        return unpack(self._loop, like, checkpoint.items, checkpoint.replay)

    def _newest(self, checkpoints: Checkpoints) -> Checkpoint:
        checkpoint = checkpoints.load_newest()
        if "settings" not in checkpoint.notes:
            raise InputError(f"{checkpoints.path} belongs to a run; use jaxrl resume")
        saved = resolve([checkpoint.notes["settings"]])
        if changes := differences(saved, self.config, ["total_steps", "target_return", "seeds"]):
            raise InputError(f"{checkpoints.path} has other settings: {'; '.join(changes)}")
        return checkpoint


def _same(first: Any, second: Any) -> bool:
    return bool(jax.tree.all(jax.tree.map(np.array_equal, first, second)))
