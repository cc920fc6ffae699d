"""What every agent without replay shares: targets for a rollout, and gradient steps on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.common.learning import Learning
from jaxrl.agents.common.minibatches import (
    Batch,
    Minibatch,
    acted_on,
    as_sequences,
    batch_of,
    shuffled,
    take,
    whole,
)
from jaxrl.agents.common.optimizers import OptimizerSettings
from jaxrl.agents.common.parts import LearnerState
from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Rollout, Tree
from jaxrl.core.values import Size
from jaxrl.networks import Outputs, apply_to_timestep


class EpochSettings(OptimizerSettings):
    epochs: Size = 4
    """Passes over each rollout."""
    num_minibatches: Size = 4
    """Gradient steps in each pass."""


@dataclass(frozen=True)
class OnPolicy(Learning):
    """An agent's extras have its `memory` after each step, and the `outputs` that it `keeps`."""

    def keeps(self, outputs: Outputs) -> Outputs | None:
        """For the user's targets."""
        kept = {name: x for name, x in outputs.items() if name != "features"}
        return kept if self.parts.targets else None

    def final_outputs(self, params: Tree, rollout: Rollout) -> Outputs:
        """For the rollout's last observation, which was not acted on."""
        memory, final = jax.tree.map(lambda x: x[-1], (rollout.extras.memory, rollout.timesteps))
        return apply_to_timestep(self.network, params, memory, final)[0]

    def prepare(
        self, state: LearnerState, rollout: Rollout, final: Outputs, **fields: Any
    ) -> tuple[LearnerState, Batch]:
        """The state once it has seen the rollout's observations, and the rollout as a batch."""
        if self.parts.targets:
            acted = rollout.extras.outputs, self.keeps(final)
            outputs = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), *acted)
            given = dict(self.parts.targets(state.params, rollout, outputs))
            if odd := [k for k, x in given.items() if jnp.shape(x)[:2] != rollout.valid.shape]:
                raise InputError(f"targets: {odd[0]!r} should lead with {rollout.valid.shape}")
            fields |= {name: given.pop(name) for name in ("advantage", "target") if name in given}
            fields["info"] = given
        state = self.observe(state, rollout.timesteps.obs, acted_on(rollout))
        return state, batch_of(rollout, **fields)

    def learn_once(
        self, state: LearnerState, batch: Batch, key: Key, step: jax.Array
    ) -> tuple[LearnerState, Metrics]:
        return self._step(state, whole(batch), key, step, _updates(step, batch))

    def learn_in_epochs(
        self,
        settings: EpochSettings,
        state: LearnerState,
        batch: Batch,
        key: Key,
        step: jax.Array,
        arrange: Callable[[Batch], Batch] = as_sequences,
    ) -> tuple[LearnerState, Metrics]:
        """A step on each minibatch of each epoch, and the means of their metrics."""
        batch = arrange(batch)
        order = shuffled(batch, key, settings.epochs, settings.num_minibatches)
        # The shuffles have used up the key's first `epochs` children.
        keys = jax.random.split(jax.random.fold_in(key, settings.epochs), len(order))
        before = _updates(step, batch) * np.uint32(len(order) % 2**32)
        numbers = before + jnp.arange(len(order), dtype=jnp.uint32)
        state, metrics = jax.lax.scan(
            lambda state, x: self._step(state, take(batch, x[0]), x[1], step, x[2]),
            state,
            (order, keys, numbers),
        )
        return state, jax.tree.map(jnp.mean, metrics)

    def _step(
        self, state: LearnerState, batch: Batch, key: Key, step: jax.Array, number: jax.Array
    ) -> tuple[LearnerState, Metrics]:
        transform_key, key = jax.random.split(key)
        batch = self.parts.transform(batch, transform_key)
        weight = jnp.ones(batch.valid.shape, jnp.float32)
        minibatch = Minibatch(batch, batch.valid, weight, key, step, number)
        state, means, _ = self.gradient_step(state, minibatch)
        return state, means | self.optimizer.metrics(step)


def _updates(step: jax.Array, batch: Batch) -> jax.Array:
    return jnp.uint32(step // batch.valid.size)
