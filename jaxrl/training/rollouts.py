"""Playing one rollout: all the environments in step, or two halves of them in turns."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Key, Position, Rollout, TimeStep, Tree
from jaxrl.envs import halves
from jaxrl.training.episodes import Episodes, keep_score

# (memory, timestep, key, step) -> (action, memory, extras)
Act = Callable[[Tree, TimeStep, Key, jax.Array], tuple[jax.Array, Tree, Tree]]
Played = tuple[Position, tuple[Rollout, Episodes]]


def play(act: Act, step: halves.Step, start: Position, key: Key, steps: jax.Array) -> Played:
    """`steps` has the run's step count at each of the rollout's rows."""

    def move(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
        (env, timestep, memory, rows), (index, key, count) = carry, row
        action, memory, extras = act(memory, timestep, key, count)
        env, timestep = step(env, action)
        return (env, timestep, memory, _write(rows, timestep, index + 1)), (action, extras)

    length = len(steps)
    (env, timestep, memory, rows), (actions, extras) = lax.scan(
        move,
        (start.env, start.timestep, start.memory, _rows(start.timestep, length + 1)),
        (jnp.arange(length), jax.random.split(key, length), steps),
    )
    return _scored(
        Position(env, timestep, memory, start.tally), Rollout(rows, actions, extras, start.memory)
    )


def play_in_turns(
    act: Act, half_step: halves.Step, start: Position, key: Key, steps: jax.Array
) -> Played:
    """For a `halves.pair`: while one half's emulators step, the other half's actions are chosen."""
    step, turns = halves.split(half_step), 2 * len(steps)
    keys = jax.random.split(key, turns)

    def begin(half: Tree, turn: jax.Array | int) -> tuple[Tree, Tree]:
        env, timestep, memory = half
        action, memory, extras = act(memory, timestep, keys[turn], steps[turn // 2])
        return (step.send(env, action), memory), (action, extras)

    def end(busy: Tree, after: Tree, rows: TimeStep, turn: jax.Array | int) -> tuple[Tree, Tree]:
        env, timestep = step.receive(busy[0], after[0])
        rows = _write(rows, timestep, turn // 2 + 1, turn % 2 * len(timestep.first))
        return (env, timestep, busy[1]), rows

    def take_turn(carry: Tree, turn: jax.Array) -> tuple[Tree, Tree]:
        resting, earlier, rows = carry
        busy, move = begin(resting, turn)
        resting, rows = end(earlier, busy, rows, turn - 1)
        return (resting, busy, rows), move

    first, second = zip(start.env, *map(halves.cut, (start.timestep, start.memory)), strict=True)
    busy, opening = begin(first, 0)
    (first, busy, rows), moves = lax.scan(
        take_turn, (second, busy, _rows(start.timestep, len(steps) + 1)), jnp.arange(1, turns)
    )
    second, rows = end(busy, busy, rows, turns - 1)
    actions, extras = jax.tree.map(
        lambda x, xs: jnp.concatenate([x[None], xs]).reshape(len(steps), -1, *x.shape[1:]),
        opening,
        moves,
    )
    timestep, memory = halves.join(first[1:], second[1:])
    position = Position((first[0], second[0]), timestep, memory, start.tally)
    return _scored(position, Rollout(rows, actions, extras, start.memory))


def _rows(first: TimeStep, count: int) -> TimeStep:
    """Room for the whole rollout. Joining a scan's outputs to the first row would copy them."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), first)


def _write(rows: TimeStep, new: TimeStep, row: Tree, column: Tree = 0) -> TimeStep:
    def write(xs: jax.Array, x: jax.Array) -> jax.Array:
        corner = (row, column, *[0] * x.ndim)[: xs.ndim]
        return lax.dynamic_update_slice(xs, x[None], corner, allow_negative_indices=False)

    return jax.tree.map(write, rows, new)


def _scored(end: Position, rollout: Rollout) -> Played:
    new = jax.tree.map(lambda x: x[1:], rollout.timesteps._replace(obs=None))
    tally, episodes = lax.scan(keep_score, end.tally, new)
    return end._replace(tally=tally), (rollout, episodes)
