"""The loop's steps as functions of all the replicas on one device, which lead every array."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import packing
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import Metrics, Position, TrainState, Tree, weights
from jaxrl.training.episodes import Episodes
from jaxrl.training.loop import Count, Loop

CHUNK_STEPS = 128  # Of each environment.


def chunk_length(config: Config) -> int:
    """The most updates in one call of a compiled program."""
    return max(CHUNK_STEPS // config.agent.rollout_length, 1)


class Report(NamedTuple):
    """What a chunk tells the host. Its metrics and episodes lead with the update."""

    metrics: dict[str, Any]
    episodes: Episodes
    finite_weights: Any  # At its end.


def over_replicas(function: Callable[..., Tree], loop: Loop) -> Callable[..., Tree]:
    """Maps `function(loop, clock, *arguments)` over `(swept values, clock, *arguments)`.

    The clock has the updates so far and those to take, and is the same for all.
    """

    def mapped(values: dict[str, jax.Array], clock: jax.Array, *arguments: Tree) -> Tree:
        def one(values: dict[str, jax.Array], *arguments: Tree) -> Tree:
            swept = loop.with_values(values)
            return function(swept, clock[0], *arguments)  # Unbatched, to steer control flow.

        if len(clock) > 1:
            return jax.vmap(one, axis_size=len(clock))(values, *arguments)
        # One replica runs without vmap, so that it gives the bits of `train(key)`.
        result = one(*jax.tree.map(lambda x: x[0], (values, *arguments)))
        return jax.tree.map(lambda x: x[None], result)

    mapped.__name__ = function.__name__
    return mapped


def start(loop: Loop, clock: jax.Array, key: jax.Array) -> Position:
    return loop.start(jax.random.wrap_key_data(key))


def init_agent(loop: Loop, clock: jax.Array, key: jax.Array) -> Tree:
    return loop.init_agent(jax.random.wrap_key_data(key))


def first_state(loop: Loop, clock: jax.Array, *parts: Tree) -> TrainState:
    return loop.first_state(*parts)._replace(step=None)  # type: ignore[arg-type]


def chunk(
    loop: Loop, updates: jax.Array, state: TrainState, count: Count, room: int, early: bool
) -> tuple[TrainState, jax.Array, Tree]:
    """Gives the state, the bytes for `read_report`, and the shapes of an update's part of them."""
    shapes = []

    def summary(state: TrainState, metrics: Metrics, episodes: Episodes) -> jax.Array:
        for name, value in metrics.items():
            if jnp.shape(value):
                raise InputError(f"the agent's metric {name!r} should be a scalar")
        shapes.append(jax.eval_shape(lambda: (metrics, episodes)))
        return packing.pack((metrics, episodes))

    state = state._replace(updates=updates, step=loop.steps_after(updates))
    state, rows = loop.repeat(state, count if early else 0, count, room, summary)
    report = packing.pack((rows, all_finite(weights(state.agent))))
    return state._replace(step=None), report, shapes[0]  # type: ignore[arg-type]


def read_report(data: np.ndarray, shapes: Tree, count: int) -> Report:
    """Of that many updates. The bytes and the report both lead with the replica."""
    rows = data[:, :-1].reshape(len(data), -1, packing.packed_size(shapes))
    metrics, episodes = packing.views(rows[:, :count], shapes)
    return Report(metrics, episodes, data[:, -1] != 0)


def all_finite(tree: Tree) -> jax.Array:
    # Zero times anything but a finite number is NaN, and XLA sums eight times as fast as it ands.
    return jnp.isfinite(sum(jnp.sum(0 * x) for x in jax.tree.leaves(tree)))
