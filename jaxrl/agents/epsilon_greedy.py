"""How the value-based agents explore."""

import jax
import jax.numpy as jnp

from jaxrl.agents.descent import progress
from jaxrl.settings import AgentSettings, Count, Fraction
from jaxrl.types import Explore, Key, Scalar


class EpsilonSettings(AgentSettings):
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.01
    epsilon_steps: Count = 1_000_000
    evaluation_epsilon: Fraction = 0.001

    def epsilon(self, step: jax.Array, explore: Explore) -> Scalar:
        if explore != Explore.TRAINING:
            return self.evaluation_epsilon if explore else 0.0
        fall = self.epsilon_start - self.epsilon_end
        return self.epsilon_start - fall * progress(step, self.epsilon_steps)

    def describe_evaluation(self) -> str:
        return f"epsilon-greedy ({self.evaluation_epsilon})"


def epsilon_greedy(q: jax.Array, epsilon: Scalar, key: Key) -> jax.Array:
    coin_key, action_key = jax.random.split(key)
    random = jax.random.randint(action_key, q.shape[:-1], 0, q.shape[-1])
    return jnp.where(jax.random.uniform(coin_key, random.shape) < epsilon, random, q.argmax(-1))
