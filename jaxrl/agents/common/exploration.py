"""How the value-based agents explore."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl import losses
from jaxrl.agents.common.optimizers import OptimizerSettings, is_zero, progress
from jaxrl.core.types import Explore, Key, Scalar, Tree
from jaxrl.core.values import Count, Fraction, Index, NonNegative, Positive, Size


class EpsilonSettings(OptimizerSettings):
    epsilon_start: Fraction = 1.0
    """The share of random actions at first."""
    epsilon_end: Fraction = 0.01
    """The share of random actions after epsilon_steps."""
    epsilon_steps: Count = 1_000_000
    """Steps over which that share falls, linearly."""
    epsilon_delay: Index = 0
    """Steps before it begins to fall."""
    epsilon_until: Count | None = None
    """The step after which training takes no random actions."""
    evaluation_epsilon: Fraction = 0.001
    """The share of random actions in evaluation."""

    def epsilon(self, step: jax.Array, explore: Explore) -> jax.Array:
        if explore != Explore.TRAINING:
            return jnp.float32(self.evaluation_epsilon if explore else 0)
        fallen = progress(jnp.maximum(step - float(self.epsilon_delay), 0), self.epsilon_steps)
        epsilon = self.epsilon_start - (self.epsilon_start - self.epsilon_end) * fallen
        return epsilon * (step < float(self.epsilon_until)) if self.epsilon_until else epsilon

    def describe_evaluation(self) -> str:
        return f"epsilon-greedy ({self.evaluation_epsilon})"


class SoftmaxSettings(EpsilonSettings):
    temperature: NonNegative = 0.0
    """Of the softmax that draws an action, as a share of the values' size; 0 takes the best."""
    temperature_floor: Positive = 0.05
    """What is added to that size, for values near zero."""
    longest_hold: Size = 100
    """The most steps for which a random action is held in training."""

    def unused_keys(self) -> dict[str, str]:
        floor = (
            {"agent.temperature_floor": "agent.temperature"} if is_zero(self.temperature) else {}
        )
        return super().unused_keys() | floor

    def describe_evaluation(self) -> str:
        drawn = "" if is_zero(self.temperature) else f", with a softmax ({self.temperature})"
        return super().describe_evaluation() + drawn


class Explorer(NamedTuple):
    """Its memory is a dict, in which it leaves the network's entries alone."""

    # (q, memory, key, step, explore) -> (action, memory)
    choose: Callable[[jax.Array, Tree, Key, jax.Array, Explore], tuple[jax.Array, Tree]]
    init_memory: Callable[[int], dict[str, Tree]] = lambda num_envs: {}


def by_epsilon(settings: EpsilonSettings) -> Explorer:
    def choose(q: jax.Array, memory: Tree, key: Key, step: jax.Array, explore: Explore) -> Tree:
        return epsilon_greedy(q, settings.epsilon(step, explore), key), memory

    return Explorer(choose)


def by_softmax(settings: SoftmaxSettings) -> Explorer:
    """It seldom stalls where values are alike, and holds its random actions."""

    def choose(q: jax.Array, memory: Tree, key: Key, step: jax.Array, explore: Explore) -> Tree:
        softmax_key, epsilon_key = jax.random.split(key)
        # Two nearby scores differ by the values' difference over their size and the floor.
        scores = losses.symlog(q / settings.temperature_floor)
        if explore:  # The largest score, after Gumbel noise, is a draw from the softmax.
            scores += settings.temperature * jax.random.gumbel(softmax_key, scores.shape)
        held, epsilon = Held(*map(memory.get, Held._fields)), settings.epsilon(step, explore)
        longest = settings.longest_hold if explore == Explore.TRAINING else 1
        action, held = epsilon_z_greedy(scores, held, epsilon, longest, epsilon_key)
        return action, memory | held._asdict()

    return Explorer(choose, lambda num_envs: nothing_held(num_envs)._asdict())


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
