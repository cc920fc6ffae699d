"""What every agent without replay shares: gradient steps on a rollout, or on its minibatches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.common.micro_batches import mean_gradient
from jaxrl.agents.common.minibatches import Batch, acted_on, as_sequences, shuffled, take
from jaxrl.agents.common.objectives import Learner, Objective
from jaxrl.agents.common.optimizers import Optimizer, OptimizerSettings
from jaxrl.core.types import Key, Metrics, Rollout, Tree
from jaxrl.core.values import Size
from jaxrl.networks import Network, Outputs, apply_to_timestep
from jaxrl.networks.records import with_records


class EpochSettings(OptimizerSettings):
    epochs: Size = 4
    """Passes over each rollout."""
    num_minibatches: Size = 4
    """Gradient steps in each pass."""


class OnPolicyState(NamedTuple):
    params: Tree
    optimizer: optax.OptState
    loss_state: Tree = None


# (state, minibatch, key) -> (state, metrics)
GradientStep = Callable[[OnPolicyState, Batch, Key], tuple[OnPolicyState, Metrics]]


class OnPolicy(NamedTuple):
    network: Network
    optimizer: Optimizer
    objective: Objective

    def init(self, key: Key) -> OnPolicyState:
        params = self.network.init(key)
        return OnPolicyState(params, self.optimizer.init(params), self.objective.initial_state)

    def final_outputs(self, params: Tree, rollout: Rollout) -> Outputs:
        """For the rollout's last observation, which was not acted on."""
        memory, final = jax.tree.map(lambda x: x[-1], (rollout.extras.memory, rollout.timesteps))
        return apply_to_timestep(self.network, params, memory, final)[0]

    def observe(self, state: OnPolicyState, rollout: Rollout) -> OnPolicyState:
        """Adds the rollout to the statistics of the observations."""
        params = self.network.observe(state.params, rollout.timesteps.obs, acted_on(rollout))
        return state._replace(params=params)

    def gradient_step(
        self, state: OnPolicyState, batch: Batch, key: Key, step: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        transform_key, loss_key, statistics_key = jax.random.split(key, 3)
        batch = self.objective.transform(batch, transform_key)
        terms = partial(self._terms, state, step)
        split = self.objective.may_split(state.params)
        grads, means = mean_gradient(terms, state.params, batch, loss_key, split)
        params, optimizer = self.optimizer.step(*state[:2], grads, step, means["loss"])
        inputs = batch.obs, batch.first, _first_memory(batch)
        params = self.network.after_step(state.params, params, statistics_key, *inputs)
        loss_state = self.objective.update_state(state.loss_state, means)
        return OnPolicyState(params, optimizer, loss_state), means | self.optimizer.metrics(step)

    def _terms(
        self, state: OnPolicyState, step: jax.Array, params: Tree, batch: Batch, key: Key
    ) -> Metrics:
        def apply(params: Tree, obs: Tree) -> Outputs:
            return self.network.apply(params, _first_memory(batch), obs, batch.first)[0]

        dropout_key, key = jax.random.split(key)
        learning = self.network.learning(params, dropout_key)
        outputs = apply(with_records(learning, batch.records), batch.obs)

        def online(obs: Tree) -> Outputs:
            """A loss and an extra loss share one pass."""
            return outputs if obs is batch.obs else apply(learning, obs)

        detached = partial(apply, state.params)
        learner = Learner(online, detached, detached, params, state.loss_state, key, step)
        return self.objective.terms(learner, batch, batch.valid.shape)


def _first_memory(batch: Batch) -> Tree:
    return jax.tree.map(lambda x: x[0], batch.memory)


def run_epochs(
    settings: EpochSettings,
    gradient_step: GradientStep,
    state: OnPolicyState,
    batch: Batch,
    key: Key,
) -> tuple[OnPolicyState, Metrics]:
    """Takes the step on each minibatch of each epoch, and averages its metrics."""
    batch = as_sequences(batch)
    order = shuffled(batch, key, settings.epochs, settings.num_minibatches)
    # The shuffles have used up the key's first `epochs` children.
    keys = jax.random.split(jax.random.fold_in(key, settings.epochs), len(order))
    state, metrics = jax.lax.scan(
        lambda state, drawn: gradient_step(state, take(batch, drawn[0]), drawn[1]),
        state,
        (order, keys),
    )
    return state, jax.tree.map(jnp.mean, metrics)
