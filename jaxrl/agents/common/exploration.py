"""How the value-based agents explore."""

from typing import NamedTuple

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


class Held(NamedTuple):
    action: jax.Array
    steps_left: jax.Array


def nothing_held(num_envs: int) -> Held:
    return Held(jnp.zeros(num_envs, jnp.int32), jnp.zeros(num_envs, jnp.int32))


def epsilon_z_greedy(
    q: jax.Array, held: Held, epsilon: Scalar, longest: int, key: Key
) -> tuple[jax.Array, Held]:
    """Holds each random action for n steps, with a chance of about 1 / n² (Dabney et al. 2021)."""
    coin, pick, length = jax.random.uniform(key, (3, len(q)))
    begins = (held.steps_left == 0) & (coin < epsilon)
    action = jnp.where(begins, (pick * q.shape[-1]).astype(jnp.int32), held.action)
    steps = jnp.where(begins, jnp.minimum(1 / length, longest).astype(jnp.int32), held.steps_left)
    return jnp.where(steps > 0, action, q.argmax(-1)), Held(action, jnp.maximum(steps - 1, 0))
