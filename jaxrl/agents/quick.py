"""A value-based agent that learns from few steps with little arithmetic.

It is DQN with these changes, and its presets add AdamW and the `motion` torso.

- Values are trained as a classification, against a Gaussian histogram (Farebrother et al. 2024).
- The histogram's bins widen away from zero, so one support suits sparse and dense rewards
  (Hafner et al. 2023).
- Returns begin long and myopic, and become short and far-sighted (Schwarzer et al. 2023).
- The target network is an average of the weights, and it also acts (D'Oro et al. 2023).
- It draws its actions by a softmax of their values, so it seldom stalls where they are alike.
- Random actions are held for a heavy-tailed time (Dabney et al. 2021).
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import optax
from pydantic import Field, model_validator

from jaxrl import losses
from jaxrl.agents.common.exploration import Held, epsilon_z_greedy, nothing_held
from jaxrl.agents.common.objectives import Changes, Learner
from jaxrl.agents.common.off_policy import Algorithm, make_off_policy
from jaxrl.agents.common.optimizers import is_zero, make_optimizer, progress
from jaxrl.agents.dqn import DQNSettings, dqn
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, Scalar, TimeStep, Tree
from jaxrl.core.values import Count, Fraction, NonNegative, Real, Size, Unrolled
from jaxrl.networks.model import Model
from jaxrl.networks.q_values import make_q_model
from jaxrl.replay.buffer import Transitions

SMOOTHING = 0.75  # The deviation of a target's Gaussian, in bins.


class QuickSettings(DQNSettings):
    atoms: Annotated[Size, Field(ge=2)] = 51
    """Bins of the histogram of values."""
    max_value: Real = 100.0
    """The highest value that it can hold."""
    target_period: Size = 1
    tau: Fraction = 0.02
    n_step: Unrolled = 10
    """Steps of rewards in a return at first."""
    final_n_step: Size = 3
    """Steps of rewards in a return after horizon_steps."""
    first_gamma: Annotated[Fraction, Field(lt=1)] = 0.97
    """The discount at first. It becomes gamma over horizon_steps."""
    horizon_steps: Count = 50_000
    """Steps over which the returns' length and the discount change."""
    longest_hold: Size = 100
    """The most steps for which a random action is held in training."""
    temperature: NonNegative = 0.0
    """Of the softmax that draws an action by the symlog of its value; 0 takes the best."""

    @model_validator(mode="after")
    def _returns_shorten(self) -> Self:
        if self.final_n_step > self.n_step:
            raise ValueError("agent.final_n_step should be at most agent.n_step")
        return self

    def unused_keys(self) -> dict[str, str]:
        keys = ("agent.noisy", "agent.average_decay", "agent.priority_by")
        return super().unused_keys() | dict.fromkeys(keys, "agent.name")

    def describe_evaluation(self) -> str:
        drawn = "" if is_zero(self.temperature) else f", with a softmax ({self.temperature})"
        return super().describe_evaluation() + drawn

    def returns_at(self, step: jax.Array) -> tuple[Scalar, jax.Array]:
        """n and 1 - gamma both change by a constant factor at each step."""
        done = progress(step, self.horizon_steps)
        gamma = 1 - (1 - self.first_gamma) ** (1 - done) * (1 - self.gamma) ** done
        return gamma, jnp.round(self.n_step ** (1 - done) * self.final_n_step**done)


def symlog(x: Scalar) -> jax.Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def symexp(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.expm1(jnp.abs(x))


def bin_edges(settings: QuickSettings) -> jax.Array:
    """As the symlog of values."""
    return jnp.linspace(symlog(settings.min_value), symlog(settings.max_value), settings.atoms + 1)


def expected_values(settings: QuickSettings, logits: jax.Array) -> jax.Array:
    edges = bin_edges(settings)
    return symexp(jax.nn.softmax(logits) @ ((edges[1:] + edges[:-1]) / 2))


def histogram_loss(settings: QuickSettings, learner: Learner, batch: Transitions) -> Metrics:
    values, edges = partial(expected_values, settings), bin_edges(settings)
    q_target_t = values(learner.target(batch.next_obs))
    q_selector_t = values(learner.detached(batch.next_obs)) if settings.double else q_target_t
    value_t = losses.double_q_value(q_target_t, q_selector_t)
    target = losses.td_target(batch.reward, batch.discount, value_t)
    target = target.clip(settings.min_value, settings.max_value)
    histogram = losses.gaussian_histogram(symlog(target), edges, SMOOTHING * (edges[1] - edges[0]))
    logits_tm1 = losses.of_action(learner.online(batch.obs), batch.action)
    q_tm1 = values(logits_tm1)
    return {
        "loss": losses.categorical_loss(logits_tm1, histogram),
        "error": target - q_tm1,
        "q": q_tm1,
    }


def acting_by_the_target(
    settings: QuickSettings,
    model: Model,
    algorithm: Algorithm,
    q_values: Callable[[jax.Array], jax.Array],
) -> Algorithm:
    def sample(
        policy: Tree, held: Held, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Held]:
        softmax_key, epsilon_key = jax.random.split(key)
        scores = symlog(q_values(model.apply(policy["average"], timestep.obs)))
        if explore:  # The largest score, after Gumbel noise, is a draw from the softmax.
            scores += settings.temperature * jax.random.gumbel(softmax_key, scores.shape)
        longest = settings.longest_hold if explore == Explore.TRAINING else 1
        return epsilon_z_greedy(scores, held, settings.epsilon(step, explore), longest, epsilon_key)

    return algorithm._replace(
        policy=lambda state: {"average": state.target}, sample=sample, init_memory=nothing_held
    )


def make(config: Config[QuickSettings], env: Env, changes: Changes) -> Agent:
    settings = config.agent
    model = make_q_model(config, env, settings.atoms, settings.dueling, settings.split_streams)
    adam = make_optimizer(config, lambda: [optax.scale_by_adam(eps=settings.adam_epsilon)])
    objective = changes.objective(partial(histogram_loss, settings))
    q_values = changes.q_values or partial(expected_values, settings)
    learning = dqn(settings, model, adam, objective, q_values)
    algorithm = acting_by_the_target(settings, model, learning, q_values)
    return make_off_policy(config, env, objective).agent(algorithm)
