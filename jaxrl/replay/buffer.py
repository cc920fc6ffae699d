"""A ring of timesteps, from which sequences are drawn by priority. A transition is a short one.

A place holds one environment's timestep and the action taken at it; the next step's is `num_envs`
places on. A place where no sequence begins has priority 0: a reset row, one of the newest, whose
successors are still to come, or one of the oldest, whose earlier frames have been overwritten.
With every other priority left at 1, replay is uniform.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.core.fusion import unfused
from jaxrl.core.types import ArraySpec, Key, Rollout, Scalar, TimeStep, Tree
from jaxrl.replay import frames, sum_tree


class Kept(NamedTuple):
    """What a row may keep from acting, beside the action."""

    memory: Tree  # Before the step.
    extras: Tree


class Rows(NamedTuple):
    """Every leaf is [places, ...]. Checkpoints store these apart, in slices.

    An axis for the environments would make XLA copy the buffer where there is only one.
    """

    obs: Tree
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    last: jax.Array
    kept: Kept | None = None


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
    # With a `sequence_length`, the `Rollout` of that many steps that begins at `obs`. Its arrays
    # lead with time, and it may go on past a reset.
    sequence: Any = None


@dataclass(frozen=True)
class Buffer:
    """Holds the newest `capacity` steps of each environment. A rollout must be no longer."""

    observation_spec: Tree
    action_spec: ArraySpec
    num_envs: int
    capacity: int
    n_step: int = 1
    sequence_length: int = 0

    @property
    def reach(self) -> int:
        """How many later rows a place needs."""
        return max(self.n_step, self.sequence_length)

    @property
    def _history(self) -> int:
        """How many earlier rows it needs: a stack's frames, and one to tell an episode's start."""
        stacks = (x.shape[-1] - 1 for x in jax.tree.leaves(self.observation_spec) if x.stacked)
        return max([int(self.sequence_length > 0), *stacks])

    @property
    def size(self) -> int:
        return (self._history + self.capacity + self.reach) * self.num_envs

    def init(self, kept: Kept | None = None) -> Replay:
        """`kept` has the shapes of one row's."""

        def blank(spec: ArraySpec) -> Tree:
            if not spec.stacked:
                return jnp.zeros((self.size, *spec.shape), spec.dtype)
            newest = blank(ArraySpec(spec.shape[:-1], spec.dtype))
            return frames.Frames(newest, jnp.zeros(self.size, bool))

        obs, action = jax.tree.map(blank, (self.observation_spec, self.action_spec))
        # As reset rows, those that were never written are never drawn.
        last = jnp.ones(self.size, bool)
        kept = jax.tree.map(lambda x: blank(ArraySpec(x.shape, x.dtype)), kept)
        rows = Rows(obs, action, jnp.zeros(self.size), jnp.zeros(self.size), last, kept)
        return Replay(rows, jnp.zeros((), jnp.int32), sum_tree.empty(self.size), jnp.ones(()))

    def add(self, replay: Replay, rollout: Rollout, kept: Kept | None = None) -> Replay:
        """The rollout must go on from the last one. Its transitions get the highest priority."""
        steps, count = rollout.timesteps, len(rollout.actions) * self.num_envs
        # The last timestep is yet to be acted on.
        actions, kept = jax.tree.map(
            lambda x: jnp.concatenate([x, x[-1:]]), (rollout.actions, kept)
        )
        # The first row's reward is the last rollout's, and stays as a wrapper made it then.
        new = Rows(steps.obs, actions, steps.reward[1:], steps.discount, steps.last, kept)
        new = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), new)
        obs = jax.tree.map(
            lambda spec, x: frames.unstack(x) if spec.stacked else x, self.observation_spec, new.obs
        )
        written = (replay.newest + jnp.arange(count + self.num_envs, dtype=jnp.int32)) % self.size
        rows = jax.tree.map(
            lambda ring, x: ring.at[written[-len(x) :]].set(
                x.astype(ring.dtype), unique_indices=True
            ),
            replay.rows,
            new._replace(obs=obs),
        )

        # First come the places that are now complete, then the newest, and then the oldest.
        offsets = jnp.arange(count + (self.reach + self._history) * self.num_envs)
        changed = (replay.newest - (self.reach - 1) * self.num_envs + offsets) % self.size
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
        rows, short = replay.rows, self.sequence(replay, place, self.n_step)
        walk = partial(losses.n_step_return, gamma=gamma, n=self.n_step if n is None else n)
        # Fused with a loss, the walk would be taken again for each of the network's outputs.
        timesteps = short.timesteps._replace(obs=None)
        reward, discount, steps = unfused(walk, timesteps) if self.n_step > 1 else walk(timesteps)
        obs, next_obs = (self._obs(rows, self._ahead(place, x)) for x in (0, steps))
        priority, length = sum_tree.weights(replay.priorities, place), self.sequence_length
        batch = Transitions(obs, short.actions[0], reward, discount, next_obs, priority, place)
        return batch._replace(sequence=self.sequence(replay, place, length)) if length else batch

    def sequence(self, replay: Replay, place: jax.Array, length: int) -> Rollout:
        """That many steps from each place. XLA reads only the parts that are used."""
        rows, places = replay.rows, self._ahead(place, jnp.arange(length + 1)[:, None])
        first, paid = (
            rows.last[self._ahead(places, -1)],
            (rows.reward[places], rows.discount[places]),
        )
        timesteps = TimeStep(self._obs(rows, places), *paid, first, rows.last[places], {})
        memory, extras = rows.kept or ({}, None)
        actions, extras = jax.tree.map(lambda x: x[places[:-1]], (rows.action, extras))
        return Rollout(timesteps, actions, extras, jax.tree.map(lambda x: x[place], memory))

    def _ahead(self, place: jax.Array, steps: int | jax.Array) -> jax.Array:
        return (place + steps * self.num_envs) % self.size

    def _obs(self, rows: Rows, place: jax.Array) -> Tree:
        def one(spec: ArraySpec, x: Tree) -> jax.Array:
            depth = spec.shape[-1] if spec.stacked else 0
            return frames.restack(x, place, self.num_envs, depth) if depth else x[place]

        return jax.tree.map(one, self.observation_spec, rows.obs)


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
