"""Changing the rollouts that any agent learns from."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import jax

from jaxrl.core.types import Agent, Key, Metrics, Rollout, Tree, weights

Change = Callable[[Any, Rollout, Key, jax.Array], tuple[Any, Rollout, Metrics]]


@jax.tree_util.register_pytree_with_keys_class
class Wrapped(SimpleNamespace):
    """An agent's state as `inner`, and beside it the entries of a wrapper's own."""

    @property
    def params(self) -> Tree:
        return weights(self.inner)

    def tree_flatten_with_keys(self) -> tuple[list[Tree], tuple[str, ...]]:
        names = tuple(sorted(vars(self)))
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Tree) -> Self:
        return cls(**dict(zip(names, values, strict=True)))


def map_rollout(
    agent: Agent, change: Change, init: Callable[[Key], dict[str, Tree]] | None = None
) -> Agent:
    """The agent, learning from rollouts that have been changed, as by a bonus to their rewards.

    `change(state, rollout, key, step)` gives its next state, the rollout to learn from, and metrics
    to log. `init(key)` gives its first state, a dict, which is saved with the run. Without `init`
    the state is None. Logged scores are of the rollout as it was played.
    """

    def own_key(key: Key) -> Key:
        return jax.random.fold_in(key, 2**31 - 1)  # The agent itself counts up from 0.

    def start(key: Key) -> Wrapped:
        assert init
        return Wrapped(inner=agent.init(key), **init(own_key(key)))

    def update(state: Tree, rollout: Rollout, key: Key, step: jax.Array) -> tuple[Tree, Metrics]:
        own = dict(vars(state)) if init else None
        inner = own.pop("inner") if own else state
        own, rollout, more = change(own, rollout, own_key(key), step)
        inner, metrics = agent.update(inner, rollout, key, step)
        return Wrapped(inner=inner, **own) if init else inner, metrics | more

    if init is None:
        return agent._replace(update=update)
    return agent._replace(init=start, policy=lambda state: agent.policy(state.inner), update=update)
