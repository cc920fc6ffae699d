"""A rollout as a manager lives it: a row for each decision (Sutton, Precup and Singh 1999)."""

import jax
import jax.numpy as jnp

from jaxrl.core.types import Rollout, Scalar, Tree


def count_decisions(steps: int, every: int) -> int:
    """Room for those of the clock, and as many again for the ends of episodes."""
    return min(steps, 2 * steps // every)


def by_decision(rollout: Rollout, decided: jax.Array, gamma: Scalar, count: int) -> Rollout:
    """The newest `count` of the `decided` rows, which must include each `first` and `last`.

    A row has the discounted sum of the rewards since the decision before. After n steps, gamma
    times its discount is gamma to the n. Where there are fewer, rows that are not valid lead.
    """
    timesteps, steps = rollout.timesteps, len(decided)

    def accrue(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
        (total, weight), (fresh, reward, discount) = carry, row
        weight = jnp.where(fresh, 1, gamma * weight)
        total = jnp.where(fresh, 0, total) + weight * reward
        return (total, weight * discount), (total, weight * discount)

    start = jnp.zeros(decided.shape[1]), jnp.ones(decided.shape[1])
    since = jax.lax.scan(accrue, start, (decided, timesteps.reward[1:], timesteps.discount[1:]))[1]
    reward, discount = (jnp.concatenate([x[None], xs]) for x, xs in zip(start, since, strict=True))

    kept = jnp.pad(decided, [(0, 1), (0, 0)], constant_values=True)
    rows = jnp.sort(jnp.where(kept, jnp.arange(steps + 1)[:, None], -1), 0)[-count - 1 :]

    def take(tree: Tree, rows: jax.Array) -> Tree:
        return jax.tree.map(lambda x: x[rows.clip(0), jnp.arange(rows.shape[1])], tree)

    timesteps = take(timesteps._replace(reward=reward, discount=discount), rows)
    actions, extras = take((rollout.actions, rollout.extras), rows[:-1])
    return Rollout(
        timesteps._replace(last=timesteps.last | (rows < 0)), actions, extras, rollout.memory
    )
