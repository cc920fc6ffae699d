"""What the supervised models share: a step of Adam, and means over the held-out rows."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxrl.agents.common.optimizers import Optimizer
from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.extensions.offline.models.contract import Batch, DatasetSpec, Figures, FitConfig

# (params, batch, key) -> (metrics with a "loss", any parts of params that the pass itself changed)
Loss = Callable[[Tree, Batch, Key], tuple[Metrics, Tree]]


class SupervisedState(NamedTuple):
    params: Tree  # Only what is under "params" follows the gradient.
    optimizer: optax.OptState


class Supervisor:
    def __init__(
        self,
        config: FitConfig,
        init_params: Callable[[Key], Tree],
        loss: Loss,
        *direction: optax.GradientTransformation,
    ) -> None:
        self._init_params, self._loss = init_params, loss
        chain = optax.chain(*direction) if direction else optax.scale_by_adam()
        self._optimizer = Optimizer(chain, config.schedule())

    def init(self, key: Key) -> SupervisedState:
        params = self._init_params(key)
        return SupervisedState(params, self._optimizer.init(params["params"]))

    def update(
        self, state: SupervisedState, batch: Batch, key: Key, step: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        def loss(layers: Tree) -> tuple[jax.Array, tuple[Metrics, Tree]]:
            metrics, changed = self._loss(state.params | {"params": layers}, batch, key)
            return metrics["loss"], (metrics, changed)

        grads, (metrics, changed) = jax.grad(loss, has_aux=True)(state.params["params"])
        layers, optimizer = self._optimizer.step(
            state.params["params"], state.optimizer, grads, step
        )
        metrics |= self._optimizer.metrics(step)
        return SupervisedState(state.params | changed | {"params": layers}, optimizer), metrics


def total(x: ArrayLike, counted: jax.Array) -> jax.Array:
    """The sum of the counted numbers, and their count."""
    counted = jnp.broadcast_to(counted, jnp.shape(x))
    return jnp.stack([jnp.where(counted, x, 0).sum(), counted.sum(dtype=jnp.float32)])


def mean(x: jax.Array, counted: jax.Array) -> jax.Array:
    amount, count = total(x, counted)
    return amount / jnp.maximum(count, 1)


def add_up(measure: Callable[[Tree, Batch], Tree], params: Tree, batches: Iterable[Batch]) -> Tree:
    sums = None
    for batch in batches:
        more = jax.tree.map(lambda x: np.asarray(x, np.float64), measure(params, batch))
        sums = more if sums is None else jax.tree.map(np.add, sums, more)
    return sums


def means(totals: dict[str, np.ndarray]) -> Figures:
    """Leaves out a figure for which no row counted."""
    figures = {name: float(amount / count) for name, (amount, count) in totals.items() if count}
    if "loss" in totals and "loss" not in figures:
        raise InputError("the held-out games have nothing to score: collect more steps")
    return figures


def unbroken(batch: Batch, since: int = 0) -> jax.Array:
    """For each row after `since`, whether it is in the same episode as that one."""
    broken = (batch["first"] | ~batch["valid"])[:, since + 1 :]
    return jnp.cumsum(broken, 1) == 0


def count_actions(facts: DatasetSpec) -> int:
    if facts.num_actions is None:
        raise InputError(f"this model needs discrete actions, unlike those of {facts.game}")
    return facts.num_actions
