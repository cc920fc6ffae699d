"""The loop's steps as functions of all the replicas on one device, which lead every array."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Metrics, Position, Rollout, Tree, weights
from jaxrl.training.episodes import Episodes
from jaxrl.training.loop import Loop


def over_replicas(function: Callable[..., Tree], loop: Loop) -> Callable[..., Tree]:
    """Maps `function(loop, updates, *arguments)` over `(swept values, updates, *arguments)`."""

    def mapped(values: dict[str, jax.Array], updates: jax.Array, *arguments: Tree) -> Tree:
        def one(values: dict[str, jax.Array], *arguments: Tree) -> Tree:
            swept = loop.with_values(values)
            return function(swept, updates[0], *arguments)  # Unbatched, to steer control flow.

        if len(updates) > 1:
            return jax.vmap(one, axis_size=len(updates))(values, *arguments)
        # One replica runs without vmap, so that it gives the bits of `train(key)`.
        result = one(*jax.tree.map(lambda x: x[0], (values, *arguments)))
        return jax.tree.map(lambda x: x[None], result)

    mapped.__name__ = function.__name__
    return mapped


def start(loop: Loop, updates: jax.Array, key: jax.Array) -> tuple[Position, Rollout | None]:
    return loop.start(jax.random.wrap_key_data(key))


def init_agent(loop: Loop, updates: jax.Array, key: jax.Array) -> Tree:
    return loop.init_agent(jax.random.wrap_key_data(key))


def policy(loop: Loop, updates: jax.Array, agent: Tree) -> Tree:
    return jax.tree.map(jnp.copy, loop.agent.policy(agent))


def collect(
    loop: Loop, updates: jax.Array, position: Position, policy: Tree, key: jax.Array
) -> tuple[Position, Rollout, Episodes]:
    return loop.collect(position, policy, key, updates)


def learn(
    loop: Loop, updates: jax.Array, agent: Tree, rollout: Rollout, key: jax.Array
) -> tuple[Tree, jax.Array, Metrics, dict[str, jax.Array]]:
    agent, metrics = loop.learn(agent, rollout, key, updates)
    for name, value in metrics.items():
        if jnp.shape(value):
            raise InputError(f"the agent's metric {name!r} should be a scalar")
    return agent, updates + 1, metrics, finiteness(agent, metrics)


def finiteness(state: Tree, metrics: Metrics) -> dict[str, jax.Array]:
    losses = [value for name, value in metrics.items() if "loss" in name]
    return {"a loss": _finite(losses), "a weight": _finite(weights(state))}


def _finite(tree: Tree) -> jax.Array:
    # Zero times anything but a finite number is NaN, and XLA sums eight times as fast as it ands.
    return jnp.isfinite(sum(jnp.sum(0 * x) for x in jax.tree.leaves(tree)))
