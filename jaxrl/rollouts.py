"""Playing one rollout: all the environments in step, or two halves of them in turns."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.envs import halves
from jaxrl.episodes import Episodes, keep_score
from jaxrl.types import Key, Position, Rollout, TimeStep, Tree

# (memory, timestep, key, step) -> (action, memory, extras)
Act = Callable[[Tree, TimeStep, Key, jax.Array], tuple[jax.Array, Tree, Tree]]
Played = tuple[Position, tuple[Rollout, Episodes]]


def play(act: Act, step: halves.Step, start: Position, key: Key, steps: jax.Array) -> Played:
    """`steps` has the run's step count at each of the rollout's rows."""

    def move(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
        (env, timestep, memory, rows), (index, key, count) = carry, row
        action, memory, extras = act(memory, timestep, key, count)
        env, timestep = step(env, action)
        return (env, timestep, memory, _write(rows, index + 1, timestep)), (action, extras)

    length = len(steps)
    (env, timestep, memory, rows), moves = lax.scan(
        move,
        (start.env, start.timestep, start.memory, _rows(start.timestep, length + 1)),
        (jnp.arange(length), jax.random.split(key, length), steps),
    )
    return _scored(
        Position(env, timestep, memory, start.tally), Rollout(rows, *moves, start.memory)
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

    def take_turn(carry: Tree, turn: jax.Array) -> tuple[Tree, Tree]:
        resting, (earlier, memory), rows = carry
        busy, move = begin(resting, turn)
        env, timestep = step.receive(earlier, busy[0])
        return ((env, timestep, memory), busy, _write(rows, turn + 1, timestep)), move

    first, second = zip(
        start.env, halves.cut(start.timestep), halves.cut(start.memory), strict=True
    )
    busy, opening = begin(first, 0)
    rows = _write(_rows(first[1], turns + 2), 1, second[1])
    (first, (busy, memory), rows), moves = lax.scan(
        take_turn, (second, busy, rows), jnp.arange(1, turns)
    )
    env, timestep = step.receive(busy, busy)
    moves = halves.join(jax.tree.map(lambda x: x[None], opening), moves)
    rows, actions, extras = jax.tree.map(
        lambda x: x.reshape(len(x) // 2, 2 * x.shape[1], *x.shape[2:]),
        (_write(rows, turns + 1, timestep), *moves),
    )
    end = Position((first[0], env), *halves.join(first[1:], (timestep, memory)), start.tally)
    return _scored(end, Rollout(rows, actions, extras, start.memory))


def _rows(first: TimeStep, count: int) -> TimeStep:
    """Room for the whole rollout. Joining a scan's outputs to the first row would copy them."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), first)


def _write(rows: TimeStep, index: jax.Array | int, row: TimeStep) -> TimeStep:
    return jax.tree.map(lambda xs, x: lax.dynamic_update_index_in_dim(xs, x, index, 0), rows, row)


def _scored(end: Position, rollout: Rollout) -> Played:
    new = jax.tree.map(lambda x: x[1:], rollout.timesteps._replace(obs=None))
    tally, episodes = lax.scan(keep_score, end.tally, new)
    return end._replace(tally=tally), (rollout, episodes)
