"""How the value-based agents explore."""

import jax
import jax.numpy as jnp

from jaxrl.agents.common.optimizers import OptimizerSettings, progress
from jaxrl.core.types import Explore, Key, Scalar
from jaxrl.core.values import Count, Fraction


class EpsilonSettings(OptimizerSettings):
    epsilon_start: Fraction = 1.0
    """The share of random actions at first."""
    epsilon_end: Fraction = 0.01
    """The share of random actions after epsilon_steps."""
    epsilon_steps: Count = 1_000_000
    """Steps over which that share falls, linearly."""
    evaluation_epsilon: Fraction = 0.001
    """The share of random actions in evaluation."""

    def epsilon(self, step: jax.Array, explore: Explore) -> jax.Array:
        if explore != Explore.TRAINING:
            return jnp.float32(self.evaluation_epsilon if explore else 0)
        fall = self.epsilon_start - self.epsilon_end
        return self.epsilon_start - fall * progress(step, self.epsilon_steps)

    def describe_evaluation(self) -> str:
        return f"epsilon-greedy ({self.evaluation_epsilon})"


def epsilon_greedy(q: jax.Array, epsilon: Scalar, key: Key) -> jax.Array:
    coin_key, action_key = jax.random.split(key)
    random = jax.random.randint(action_key, q.shape[:-1], 0, q.shape[-1])
    return jnp.where(jax.random.uniform(coin_key, random.shape) < epsilon, random, q.argmax(-1))
