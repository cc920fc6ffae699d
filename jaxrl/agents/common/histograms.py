"""Values that are trained as a classification (Farebrother et al. 2024)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.core.types import Metrics, Scalar

SMOOTHING = 0.75  # The deviation of a target's Gaussian, in bins.


class Histogram(NamedTuple):
    """A value as logits over bins between `low` and `high`, for `q_learning_loss`.

    The bins widen away from zero, so one support suits sparse and dense rewards (Hafner et al.
    2023).
    """

    low: Scalar
    high: Scalar
    bins: int

    @property
    def _edges(self) -> jax.Array:
        return jnp.linspace(losses.symlog(self.low), losses.symlog(self.high), self.bins + 1)

    def values(self, logits: jax.Array) -> jax.Array:
        """What logits stand for."""
        edges = self._edges
        return losses.symexp(jax.nn.softmax(logits) @ ((edges[1:] + edges[:-1]) / 2))

    def fit(self, logits: jax.Array, target: jax.Array) -> Metrics:
        """The "loss" and the "error" of logits that should stand for the target."""
        edges, target = self._edges, losses.symlog(target.clip(self.low, self.high))
        histogram = losses.gaussian_histogram(target, edges, SMOOTHING * (edges[1] - edges[0]))
        error = target - losses.symlog(self.values(logits))
        return {"loss": losses.categorical_loss(logits, histogram), "error": error}
