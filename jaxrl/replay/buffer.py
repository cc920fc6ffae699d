"""A ring of timesteps, from which n-step transitions are drawn by priority.

Row i holds a timestep of every environment and the actions taken at it. A place that is no
transition has priority 0: a reset row, one of the newest, whose n successors are still to come,
or one of the oldest, whose earlier frames have been overwritten. With every other priority left
at 1, replay is uniform.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.replay import frames, sum_tree
from jaxrl.types import ArraySpec, Key, Rollout, Scalar, Tree


class Rows(NamedTuple):
    """Every leaf is [rows, environments, ...]. Checkpoints store these apart, in slices."""

    obs: Tree
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    last: jax.Array


class Replay(NamedTuple):
    rows: Rows
    newest: jax.Array
    priorities: jax.Array  # A sum tree, with a leaf for each place.
    max_priority: jax.Array


class Transitions(NamedTuple):
    obs: Tree
    action: jax.Array
    reward: jax.Array  # Discounted and summed over n steps, or to the episode's end.
    discount: jax.Array  # Of the value of `next_obs`, gamma included.
    next_obs: Tree
    priority: jax.Array
    place: jax.Array


@dataclass(frozen=True)
class Buffer:
    """Holds the newest `capacity` steps of each environment. A rollout must be no longer."""

    observation_spec: Tree
    action_spec: ArraySpec
    num_envs: int
    capacity: int
    n_step: int = 1

    @property
    def _history(self) -> int:
        """How many earlier rows an observation needs."""
        specs = jax.tree.leaves(self.observation_spec)
        return max(spec.shape[-1] - 1 if spec.stacked else 0 for spec in specs)

    @property
    def length(self) -> int:
        return self._history + self.capacity + self.n_step

    def init(self) -> Replay:
        axes = (self.length, self.num_envs)

        def blank(spec: ArraySpec) -> Tree:
            if not spec.stacked:
                return jnp.zeros((*axes, *spec.shape), spec.dtype)
            newest = blank(ArraySpec(spec.shape[:-1], spec.dtype))
            return frames.Frames(newest, jnp.zeros(axes, bool))

        obs, action = jax.tree.map(blank, (self.observation_spec, self.action_spec))
        # As reset rows, those that were never written are never drawn.
        rows = Rows(obs, action, jnp.zeros(axes), jnp.zeros(axes), last=jnp.ones(axes, bool))
        priorities = sum_tree.empty(self.length * self.num_envs)
        return Replay(rows, jnp.zeros((), jnp.int32), priorities, jnp.ones(()))

    def add(self, replay: Replay, rollout: Rollout) -> Replay:
        """The rollout must go on from the last one. Its transitions get the highest priority."""
        timesteps, count = rollout.timesteps, len(rollout.actions)
        obs = jax.tree.map(
            lambda spec, x: frames.unstack(x) if spec.stacked else x,
            self.observation_spec,
            timesteps.obs,
        )
        actions = jnp.concatenate([rollout.actions, rollout.actions[-1:]])  # One is yet unknown.
        new = Rows(obs, actions, timesteps.reward, timesteps.discount, timesteps.last)
        written = (replay.newest + jnp.arange(count + 1)) % self.length
        rows = jax.tree.map(
            lambda ring, x: ring.at[written].set(x.astype(ring.dtype)), replay.rows, new
        )

        # First come the rows that are now complete, then the newest, and then the oldest.
        offsets = jnp.arange(count + self.n_step + self._history)[:, None]
        changed = (replay.newest - self.n_step + 1 + offsets) % self.length
        drawable = (offsets < count) & ~rows.last[changed[:, 0]]
        places = changed * self.num_envs + jnp.arange(self.num_envs)
        values = jnp.where(drawable, replay.max_priority, 0)
        priorities = sum_tree.assign(replay.priorities, places, values)
        return Replay(rows, written[-1], priorities, replay.max_priority)

    def sample(self, replay: Replay, key: Key, count: int, gamma: Scalar) -> Transitions:
        return self.read(replay, sum_tree.draw(replay.priorities, key, count), gamma)

    def read(self, replay: Replay, place: jax.Array, gamma: Scalar) -> Transitions:
        rows, row, env = replay.rows, place // self.num_envs, place % self.num_envs
        reward, discount, end = jnp.zeros(place.shape), jnp.ones(place.shape), row
        for _ in range(self.n_step):
            goes_on = ~rows.last[end, env]
            end = (end + goes_on) % self.length
            reward += jnp.where(goes_on, discount * rows.reward[end, env], 0)
            discount *= jnp.where(goes_on, gamma * rows.discount[end, env], 1)

        def obs_at(row: jax.Array) -> Tree:
            def one(spec: ArraySpec, x: Tree) -> jax.Array:
                return frames.restack(x, row, env, spec.shape[-1]) if spec.stacked else x[row, env]

            return jax.tree.map(one, self.observation_spec, rows.obs)

        action, priority = rows.action[row, env], sum_tree.weights(replay.priorities, place)
        return Transitions(obs_at(row), action, reward, discount, obs_at(end), priority, place)


def reprioritize(replay: Replay, batch: Transitions, priority: jax.Array) -> Replay:
    priority = jnp.where(batch.priority > 0, priority, 0)
    return replay._replace(
        priorities=sum_tree.assign(replay.priorities, batch.place, priority),
        max_priority=jnp.maximum(replay.max_priority, priority.max()),
    )


def importance_weights(priority: jax.Array, beta: Scalar) -> jax.Array:
    """Schaul et al. 2016, scaled so that the batch's largest is 1.

    A buffer without any transition can only give places of priority 0, and those weigh nothing.
    """
    least = priority.min(where=priority > 0, initial=jnp.inf)
    return jnp.where(priority > 0, (least / priority) ** beta, 0)
