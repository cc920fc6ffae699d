"""Playing one rollout: all the environments in step, or two halves of them in turns.

A rollout can be left with its last step under way, so that the agent learns meanwhile.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import Key, Position, Rollout, Tally, TimeStep, Tree
from jaxrl.envs import halves
from jaxrl.envs.split import SplitStep

# (memory, timestep, key, step) -> (action, memory, extras)
Act = Callable[[Tree, TimeStep, Key, jax.Array], tuple[jax.Array, Tree, Tree]]


class Unfinished(NamedTuple):
    sent: Tree  # The step under way. It is of the second half, if there are halves.
    first_half: Tree  # The state of the other.
    memory: Tree
    tally: Tally
    rollout: Rollout  # It lacks the timesteps that are still to come.


def play(
    act: Act, step: SplitStep, start: Position, key: Key, steps: jax.Array
) -> tuple[Position, Rollout]:
    """`steps` has the run's step count at each of the rollout's rows."""
    return _play(act, step, start, jax.random.split(key, len(steps)), steps, len(steps))


def _play(
    act: Act, step: SplitStep, start: Position, keys: Key, steps: jax.Array, length: int
) -> tuple[Position, Rollout]:
    """The first `length` of the steps, with room for the timesteps of all."""

    def move(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
        (env, timestep, memory, rows), (index, key, count) = carry, row
        action, memory, extras = act(memory, timestep, key, count)
        env, timestep = step(env, action)
        return (env, timestep, memory, _write(rows, timestep, index + 1)), (action, extras)

    (env, timestep, memory, rows), (actions, extras) = lax.scan(
        move,
        (start.env, start.timestep, start.memory, _rows(start.timestep, len(steps) + 1)),
        (jnp.arange(length), keys[:length], steps[:length]),
    )
    rollout = Rollout(rows, actions, extras, start.memory)
    return Position(env, timestep, memory, start.tally), rollout


def begin(act: Act, step: SplitStep, start: Position, key: Key, steps: jax.Array) -> Unfinished:
    keys = jax.random.split(key, len(steps))
    position, rollout = _play(act, step, start, keys, steps, len(steps) - 1)
    action, memory, extras = act(position.memory, position.timestep, keys[-1], steps[-1])
    actions, extras = jax.tree.map(
        lambda xs, x: jnp.concatenate([xs, x[None]]), rollout[1:3], (action, extras)
    )
    rollout = rollout._replace(actions=actions, extras=extras)
    return Unfinished(step.send(position.env, action), None, memory, start.tally, rollout)


def begin_in_turns(
    act: Act, step: SplitStep, start: Position, key: Key, steps: jax.Array
) -> Unfinished:
    """For a `halves.pair`: while one half's emulators step, the other half's actions are chosen."""
    turns = 2 * len(steps)
    keys = jax.random.split(key, turns)

    def take_turn(carry: Tree, turn: jax.Array) -> tuple[Tree, Tree]:
        (env, timestep, memory), (sent, others_memory), rows = carry
        action, memory, extras = act(memory, timestep, keys[turn], steps[turn // 2])
        sent, (env, timestep) = step.swap(env, action, sent)
        rows = _write(rows, timestep, (turn + 1) // 2, (turn - 1) % 2 * len(timestep.first))
        return ((env, timestep, others_memory), (sent, memory), rows), (action, extras)

    first, second = zip(start.env, *map(halves.cut, (start.timestep, start.memory)), strict=True)
    action, memory, extras = act(first[2], first[1], keys[0], steps[0])
    ((env, _, memory), (sent, others_memory), rows), moves = lax.scan(
        take_turn,
        (second, (step.send(first[0], action), memory), _rows(start.timestep, len(steps) + 1)),
        jnp.arange(1, turns),
    )
    actions, extras = jax.tree.map(
        lambda x, xs: jnp.concatenate([x[None], xs]).reshape(len(steps), -1, *x.shape[1:]),
        (action, extras),
        moves,
    )
    rollout = Rollout(rows, actions, extras, start.memory)
    return Unfinished(sent, [env], halves.join(memory, others_memory), start.tally, rollout)


def finish(step: SplitStep, play: Unfinished, after: jax.Array) -> tuple[Position, Rollout]:
    """Waits for the last step, once `after` is known."""
    (env, timestep), rows = step.receive(play.sent, after), play.rollout.timesteps
    rows = _write(rows, timestep, len(rows.first) - 1, rows.first.shape[1] - len(timestep.first))
    if play.first_half:
        env, timestep = (*play.first_half, env), jax.tree.map(lambda x: x[-1], rows)
    return Position(env, timestep, play.memory, play.tally), play.rollout._replace(timesteps=rows)


def _rows(first: TimeStep, count: int) -> TimeStep:
    """Room for the whole rollout. Joining a scan's outputs to the first row would copy them."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), first)


def _write(rows: TimeStep, new: TimeStep, row: Tree, column: Tree = 0) -> TimeStep:
    def write(xs: jax.Array, x: jax.Array) -> jax.Array:
        if not on_cpu():  # XLA makes a slice's update a copy, which no CUDA graph takes in.
            columns = column + jnp.arange(len(x))
            return xs.at[row, columns].set(x, unique_indices=True, mode="promise_in_bounds")
        corner = (row, column, *[0] * x.ndim)[: xs.ndim]
        return lax.dynamic_update_slice(xs, x[None], corner, allow_negative_indices=False)

    return jax.tree.map(write, rows, new)
