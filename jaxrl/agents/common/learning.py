"""The one gradient step, which every agent takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.common.micro_batches import mean_gradient
from jaxrl.agents.common.minibatches import Batch, Minibatch
from jaxrl.agents.common.optimizers import Optimizer
from jaxrl.agents.common.parts import Learner, LearnerState, Parts, map_copies
from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.networks import Network, apply_to_rows
from jaxrl.networks.network import BATCH_STATS, one_step
from jaxrl.networks.records import with_records


@dataclass(frozen=True)
class Learning:
    """A network, the loss that it learns by, and its optimiser."""

    parts: Parts
    optimizer: Optimizer

    @property
    def network(self) -> Network:
        return self.parts.network

    def init(self, key: Key) -> LearnerState:
        params = self.network.init(key)
        return LearnerState(params, self.optimizer.init(params), self.parts.loss_state)

    def observe(self, state: LearnerState, obs: Tree, valid: jax.Array) -> LearnerState:
        """Adds these rows to the statistics of the observations."""
        return map_copies(lambda x: self.network.observe(x, obs, valid), state)

    def gradient_step(
        self, state: LearnerState, minibatch: Minibatch, *inputs: Tree
    ) -> tuple[LearnerState, Metrics, jax.Array | None]:
        """The next state, the terms' means, and with replay each transition's error.

        `inputs` are what the network needs beside the batch's observations.
        """
        parts, step = self.parts, minibatch.step
        loss_key, statistics_key, fresh_key = jax.random.split(minibatch.key, 3)
        terms, split = partial(self._terms, state), parts.separable and not _has_statistics(state)
        drawn = minibatch._replace(key=loss_key)
        grads, means, error = mean_gradient(terms, state.params, drawn, split)
        params, moments = self.optimizer.step(*state[:2], grads, step, means["loss"])
        arguments = _arguments(minibatch.batch, minibatch.batch.obs, *inputs)
        params = self.network.after_step(state.params, params, statistics_key, *arguments)
        state = state._replace(params=params, optimizer=moments)
        if parts.update_loss_state:
            state = state._replace(loss_state=parts.update_loss_state(state.loss_state, means))
        for hook in parts.after_step:
            state = hook(state, partial(self._fresh, state, fresh_key), minibatch.number)
        return state, means, error

    def _fresh(self, state: LearnerState, key: Key) -> LearnerState:
        params = self.network.redraw(state.params, key)
        return map_copies(lambda _: params, state)._replace(optimizer=self.optimizer.init(params))

    def _terms(self, state: LearnerState, params: Tree, minibatch: Minibatch) -> Metrics:
        """A mean that the loss took itself would weigh the batch wrongly."""
        batch, shape = minibatch.batch, minibatch.valid.shape
        key, dropout_key, *noise_keys = jax.random.split(minibatch.key, 5)
        weights = self.network.learning(params, dropout_key), state.params, state.target
        online, detached, target = (
            partial(self._apply, batch, x or state.params, key)
            for x, key in zip(weights, noise_keys, strict=True)
        )
        learner = Learner(online, detached, target, params, state.loss_state, key, minibatch.step)
        if isinstance(batch, Batch):
            learner = learner._replace(online=_applied_once(online, batch.obs))
        terms = self.parts.loss(learner, batch)
        if not isinstance(terms, Mapping) or "loss" not in terms:
            raise InputError('a loss should give a dict with "loss", and any more terms to log')
        for name, term in terms.items():
            if jnp.shape(term) != shape:
                raise InputError(
                    f"the loss's {name!r} should have a number for each transition, in shape "
                    f"{shape}, and has shape {jnp.shape(term)}; jaxrl takes the mean"
                )
        return dict(terms)

    def _apply(
        self, batch: Any, params: Tree, key: Key, obs: Tree, *inputs: Tree, **past: Tree
    ) -> Any:
        if past:
            return self.network.apply(params, past["memory"], obs, past["first"], *inputs, key=key)
        if isinstance(batch, Batch):
            params = with_records(params, batch.records)
            return self.network.apply(params, *_arguments(batch, obs, *inputs), key=key)[0]
        return apply_to_rows(self.network, params, obs, *inputs, key=key)


def _arguments(batch: Any, obs: Tree, *inputs: Tree) -> tuple[Tree, ...]:
    if isinstance(batch, Batch):
        return jax.tree.map(lambda x: x[0], batch.memory), obs, batch.first, *inputs
    return one_step(obs, *inputs)


def _applied_once(network: Callable[..., Any], usual: Tree) -> Callable[..., Any]:
    """A loss and an extra loss then share one pass."""
    outputs = network(usual)
    return lambda obs, *inputs: outputs if obs is usual and not inputs else network(obs, *inputs)


def _has_statistics(state: LearnerState) -> bool:
    """Batch norm must see the whole minibatch."""
    paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state.params))
    return any(BATCH_STATS in path for path in paths)
