"""A policy's distribution over actions. A sample becomes an action through `to_action`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.types import ActionSpec, DiscreteSpec, Key


class Categorical(NamedTuple):
    """A policy over discrete actions."""

    logits: jax.Array

    def sample(self, key: Key) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> jax.Array:
        return self.logits.argmax(-1)

    def relaxed(self, key: Key) -> jax.Array:
        """A one-hot sample with the gradient of a Gumbel-softmax (Jang et al. 2017)."""
        soft = jax.nn.softmax(self.logits + jax.random.gumbel(key, self.logits.shape))
        return jax.nn.one_hot(soft.argmax(-1), soft.shape[-1]) + soft - jax.lax.stop_gradient(soft)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        chosen = jax.nn.one_hot(sample, self.logits.shape[-1])
        return (chosen * jax.nn.log_softmax(self.logits)).sum(-1)

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


class Gaussian(NamedTuple):
    """Independent normals, in units where the action's bounds are -1 and 1."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: Key) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> jax.Array:
        return self.mean

    def squashed(self, key: Key) -> tuple[jax.Array, jax.Array]:
        """The tanh of a sample, and its log density."""
        z = jax.random.normal(key, self.mean.shape)
        x = self.mean + jnp.exp(self.log_std) * z
        log_slope = 2 * (np.log(2) - x - jax.nn.softplus(-2 * x))  # Finite where tanh rounds to 1.
        return jnp.tanh(x), -(z**2 / 2 + self.log_std + np.log(2 * np.pi) / 2 + log_slope).sum(-1)

    def log_prob(self, sample: jax.Array) -> jax.Array:
        z = (sample - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + np.log(2 * np.pi) / 2).sum(-1)

    def entropy(self) -> jax.Array:
        return (self.log_std + np.log(2 * np.pi * np.e) / 2).sum(-1)


def uniform_sample(key: Key, count: int, spec: ActionSpec) -> jax.Array:
    if isinstance(spec, DiscreteSpec):
        return jax.random.randint(key, (count,), 0, spec.n)
    return jax.random.uniform(key, (count, len(spec.low)), minval=-1, maxval=1)


def to_action(sample: jax.Array, spec: ActionSpec) -> jax.Array:
    if isinstance(spec, DiscreteSpec):
        return sample
    low, high = jnp.asarray(spec.low, jnp.float32), jnp.asarray(spec.high, jnp.float32)
    return jnp.clip(low + (sample + 1) / 2 * (high - low), low, high)
