"""A batch of environments in two halves, of which one can play while the other is thought about."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.types import Env, Key, TimeStep, Tree


def cut(tree: Tree) -> list[Tree]:
    return [jax.tree.map(lambda x, i=i: jnp.split(x, 2)[i], tree) for i in range(2)]


def join(*halves: Tree) -> Tree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *halves)


def pair(half: Env) -> Env:
    """Twice as many environments, whose state is a state of each half."""

    def both(function: Callable[..., Tree], *arguments: Any) -> tuple[Tree, TimeStep]:
        states, timesteps = zip(*map(function, *arguments), strict=True)
        return states, join(*timesteps)

    def reset(key: Key) -> tuple[Tree, TimeStep]:
        return both(half.reset, jax.random.split(key))

    def restore(saved: Tree, *progress: Any) -> Tree:
        if isinstance(saved, dict):  # As a checkpoint names them: "0.actions".
            saved = [{name[2:]: x for name, x in saved.items() if name[0] == i} for i in "01"]
        return tuple(half.restore(part, *progress) for part in saved)

    return half._replace(
        num_envs=2 * half.num_envs,
        reset=reset,
        step=lambda states, actions: both(half.step, states, cut(actions)),
        render=None,
        close=lambda states: tuple(map(half.close, states)),
        snapshot=lambda states: tuple(map(half.snapshot, states)),
        restore=restore,
        sync=lambda states, policy: tuple(half.sync(state, policy) for state in states),
    )
