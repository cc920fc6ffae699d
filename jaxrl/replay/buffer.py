"""A ring of timesteps, from which n-step transitions are drawn by priority.

A place holds one environment's timestep and the action taken at it; the next step's is `num_envs`
places on. A place that is no transition has priority 0: a reset row, one of the newest, whose n
successors are still to come, or one of the oldest, whose earlier frames have been overwritten.
With every other priority left at 1, replay is uniform.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.fusion import unfused
from jaxrl.core.types import ArraySpec, Key, Rollout, Scalar, Tree
from jaxrl.replay import frames, sum_tree


class Rows(NamedTuple):
    """Every leaf is [places, ...]. Checkpoints store these apart, in slices.

    An axis for the environments would make XLA copy the buffer where there is only one.
    """

    obs: Tree
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    last: jax.Array


class Replay(NamedTuple):
    rows: Rows
    newest: jax.Array  # The place of the first environment's newest timestep.
    priorities: jax.Array  # A sum tree, with a leaf for each place.
    max_priority: jax.Array


class Transitions(NamedTuple):
    """A batch that was drawn from replay, for a loss. Arrays lead with the transition."""

    obs: Tree
    action: jax.Array  # Real actions are in units where the bounds are -1 and 1.
    reward: jax.Array  # Discounted and summed over n steps, or to the episode's end.
    discount: jax.Array  # Of the value of `next_obs`, gamma included.
    next_obs: Tree  # After those steps.
    priority: jax.Array
    place: jax.Array  # In the buffer.
    next_action: Any = None  # For an actor's critics: the one whose value they bootstrap from.
    next_bonus: Any = None  # For them too: SAC's reward for entropy there, and otherwise 0.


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
    def size(self) -> int:
        return (self._history + self.capacity + self.n_step) * self.num_envs

    def init(self) -> Replay:
        def blank(spec: ArraySpec) -> Tree:
            if not spec.stacked:
                return jnp.zeros((self.size, *spec.shape), spec.dtype)
            newest = blank(ArraySpec(spec.shape[:-1], spec.dtype))
            return frames.Frames(newest, jnp.zeros(self.size, bool))

        obs, action = jax.tree.map(blank, (self.observation_spec, self.action_spec))
        # As reset rows, those that were never written are never drawn.
        last = jnp.ones(self.size, bool)
        rows = Rows(obs, action, jnp.zeros(self.size), jnp.zeros(self.size), last)
        return Replay(rows, jnp.zeros((), jnp.int32), sum_tree.empty(self.size), jnp.ones(()))

    def add(self, replay: Replay, rollout: Rollout) -> Replay:
        """The rollout must go on from the last one. Its transitions get the highest priority."""
        steps, count = rollout.timesteps, len(rollout.actions) * self.num_envs
        actions = jnp.concatenate([rollout.actions, rollout.actions[-1:]])  # One is yet unknown.
        new = Rows(steps.obs, actions, steps.reward, steps.discount, steps.last)
        new = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), new)
        obs = jax.tree.map(
            lambda spec, x: frames.unstack(x) if spec.stacked else x, self.observation_spec, new.obs
        )
        written = (replay.newest + jnp.arange(count + self.num_envs, dtype=jnp.int32)) % self.size
        rows = jax.tree.map(
            lambda ring, x: ring.at[written].set(x.astype(ring.dtype), unique_indices=True),
            replay.rows,
            new._replace(obs=obs),
        )

        # First come the places that are now complete, then the newest, and then the oldest.
        offsets = jnp.arange(count + (self.n_step + self._history) * self.num_envs)
        changed = (replay.newest - (self.n_step - 1) * self.num_envs + offsets) % self.size
        values = jnp.where((offsets < count) & ~rows.last[changed], replay.max_priority, 0)
        priorities = sum_tree.assign(replay.priorities, changed, values)
        return Replay(rows, written[count], priorities, replay.max_priority)

    def sample(
        self, replay: Replay, key: Key, count: int, gamma: Scalar, n: jax.Array | None = None
    ) -> Transitions:
        return self.read(replay, sum_tree.draw(replay.priorities, key, count), gamma, n)

    def read(
        self, replay: Replay, place: jax.Array, gamma: Scalar, n: jax.Array | None = None
    ) -> Transitions:
        """With `n`, returns span only that many of the `n_step` steps."""
        rows = replay.rows

        def walk() -> tuple[jax.Array, jax.Array, jax.Array]:
            reward, discount, end = jnp.zeros(place.shape), jnp.ones(place.shape), place
            for index in range(self.n_step):
                goes_on = ~rows.last[end] & (n is None or index < n)
                end = (end + goes_on * self.num_envs) % self.size
                reward += jnp.where(goes_on, discount * rows.reward[end], 0)
                discount *= jnp.where(goes_on, gamma * rows.discount[end], 1)
            return reward, discount, end

        # Fused with a loss, the walk would be taken again for each of the network's outputs.
        reward, discount, end = unfused(walk) if self.n_step > 1 else walk()

        def obs_at(place: jax.Array) -> Tree:
            def one(spec: ArraySpec, x: Tree) -> jax.Array:
                return (
                    frames.restack(x, place, self.num_envs, spec.shape[-1])
                    if spec.stacked
                    else x[place]
                )

            return jax.tree.map(one, self.observation_spec, rows.obs)

        action, priority = rows.action[place], sum_tree.weights(replay.priorities, place)
        return Transitions(obs_at(place), action, reward, discount, obs_at(end), priority, place)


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
