"""What every agent with replay shares: storing rollouts, and gradient steps on drawn batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.agents.common.objectives import Learner, Objective
from jaxrl.agents.common.optimizers import OptimizerSettings, progress
from jaxrl.core import collectives
from jaxrl.core.errors import InputError
from jaxrl.core.fusion import either
from jaxrl.core.settings import Config
from jaxrl.core.steps import reached
from jaxrl.core.types import (
    ActionSpec,
    Agent,
    Env,
    Explore,
    Key,
    Metrics,
    Rollout,
    Scalar,
    TimeStep,
    Tree,
    one_action,
)
from jaxrl.core.values import Fraction, Index, Size, Unrolled
from jaxrl.networks.distributions import to_action, uniform_sample
from jaxrl.replay.buffer import Buffer, Replay, Transitions, importance_weights, reprioritize

LEAST_ERROR = 1e-6  # So that every transition can be drawn again.


class ReplaySettings(OptimizerSettings):
    rollout_length: Size = 1
    anneal_learning_rate: bool = False
    buffer_size: Size = 1_000_000
    """Steps that replay keeps, for each seed."""
    batch_size: Size = 256
    """Transitions in each gradient step."""
    learning_starts: Index = 5_000
    """Steps of random play before learning begins."""
    gradient_steps: Size = 1
    """Gradient steps after each rollout."""
    n_step: Unrolled = 1
    """Steps of rewards in a return, before it bootstraps."""
    target_period: Size = 1
    """Gradient steps between updates of the target networks."""
    tau: Fraction = 0.005
    """How far the targets move to the weights in an update; 1 is a copy."""
    prioritized: bool = False
    """Draw transitions by the size of their last error."""
    priority_exponent: Fraction = 0.5
    """A priority is the error's size to this power."""
    beta_start: Fraction = 0.4
    """The exponent of the importance weights at first. It rises to 1 at total_steps."""

    def unused_keys(self) -> dict[str, str]:
        priorities = () if self.prioritized else ("agent.priority_exponent", "agent.beta_start")
        unused = dict.fromkeys(("network.shared", "network.memory"), "agent.name")
        return super().unused_keys() | unused | dict.fromkeys(priorities, "agent.prioritized")

    @property
    def first_learning_step(self) -> int:
        return self.learning_starts

    def returns_at(self, step: jax.Array) -> tuple[Scalar, jax.Array | None]:
        """The discount at this step of the run, and the steps in a return if not all `n_step`."""
        return self.gamma, None


class Minibatch(NamedTuple):
    """All that one gradient step is given."""

    transitions: Transitions
    weight: jax.Array  # Of each transition's loss.
    key: Key
    step: jax.Array
    number: jax.Array  # Gradient steps so far, as if learning began at step 0. Unbatched.

    def every(self, period: int, change: Callable[[Tree], Tree], state: Tree) -> Tree:
        if period == 1:
            return change(state)
        return either(self.number % period == 0, lambda: change(state), lambda: state)

    def loss(self, objective: Objective, learner: Learner) -> tuple[jax.Array, Tree]:
        """The weighted mean loss; and beside it, the terms' means and each transition's error."""
        terms = objective.terms(learner, self.transitions, self.weight.shape)
        error, loss = terms.pop("error", terms["loss"]), (self.weight * terms["loss"]).mean()
        return loss, (jax.tree.map(jnp.mean, terms) | {"loss": loss}, error)

    def spare_keys(self) -> tuple[Key, Key]:
        """For dropout and for the loss. An algorithm may split `key` in up to three for itself."""
        return jax.random.fold_in(self.key, 3), jax.random.fold_in(self.key, 4)


# (state, minibatch) -> (state, metrics, each transition's error)
Learn = Callable[[Tree, Minibatch], tuple[Tree, Metrics, jax.Array]]


class Algorithm(NamedTuple):
    """An Agent without its replay. A sample is an action in the networks' units."""

    init: Callable[[Key], Tree]
    policy: Callable[[Tree], Tree]
    # (policy, memory, timestep, key, step, explore) -> (sample, memory)
    sample: Callable[[Tree, Tree, TimeStep, Key, jax.Array, Explore], tuple[jax.Array, Tree]]
    predict: Callable[[Tree, Tree, TimeStep], dict[str, jax.Array]]
    # (state, obs, valid) -> state whose input statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]
    learn: Learn
    evaluation: str
    init_memory: Callable[[int], Tree] = lambda num_envs: {}


class OffPolicyState(NamedTuple):
    learner: Tree
    replay: Replay

    @property
    def params(self) -> Tree:
        return self.learner.params


@dataclass(frozen=True)
class OffPolicy:
    """The replay around an algorithm."""

    settings: ReplaySettings
    buffer: Buffer
    action_spec: ActionSpec
    total_steps: int
    objective: Objective

    @property
    def _steps_per_update(self) -> int:
        return self.buffer.num_envs * self.settings.rollout_length

    @property
    def _starts(self) -> int:
        """Before n steps of each environment there is no transition to draw."""
        return max(self.settings.learning_starts, self.settings.n_step * self.buffer.num_envs)

    @property
    def _warm_up(self) -> int:
        return self._starts - self._steps_per_update

    def agent(self, algorithm: Algorithm) -> Agent:
        return Agent(
            lambda key: OffPolicyState(algorithm.init(key), self.buffer.init()),
            lambda state: algorithm.policy(state.learner),
            algorithm.init_memory,
            partial(self._act, algorithm),
            partial(self._update, algorithm),
            algorithm.evaluation,
            algorithm.predict,
            self._warm_up,
        )

    def _act(
        self,
        algorithm: Algorithm,
        policy: Tree,
        memory: Tree,
        timestep: TimeStep,
        key: Key,
        step: jax.Array,
        explore: Explore,
    ) -> tuple[jax.Array, Tree, jax.Array]:
        def chosen() -> tuple[jax.Array, Tree]:
            return algorithm.sample(policy, memory, timestep, key, step, explore)

        def random() -> tuple[jax.Array, Tree]:
            return uniform_sample(key, len(timestep.first), self.action_spec), memory

        training = explore == Explore.TRAINING
        sample, next_memory = (
            either(step < float(self._starts), random, chosen) if training else chosen()
        )
        return to_action(sample, self.action_spec), next_memory, sample

    def _update(
        self,
        algorithm: Algorithm,
        state: OffPolicyState,
        rollout: Rollout,
        key: Key,
        step: jax.Array,
    ) -> tuple[OffPolicyState, Metrics]:
        settings = self.settings
        replay = self.buffer.add(state.replay, rollout._replace(actions=rollout.extras))
        seen = jax.tree.map(lambda x: x[:-1], rollout.timesteps.obs)
        learner = algorithm.observe(state.learner, seen, rollout.valid)
        done = (step // self._steps_per_update).astype(jnp.uint32) * settings.gradient_steps
        beta = 1 - (1 - settings.beta_start) * (1 - progress(step, self.total_steps))

        # The rows stay out of the carry, where a vmapped loop would copy them at each step.
        @jax.jit
        def learn(index: jax.Array, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            whole = state.replay._replace(rows=replay.rows)
            batch = self.buffer.sample(
                whole, draw_key, settings.batch_size, *settings.returns_at(step)
            )
            weight = importance_weights(batch.priority, beta if settings.prioritized else 0)
            shown = self.objective.transform(batch, jax.random.fold_in(draw_key, 1))
            if split := self.objective.may_split(state.learner):
                shown, weight = collectives.own_part((shown, weight))
                learn_key = collectives.own_key(learn_key)
            minibatch = Minibatch(shown, weight, learn_key, step, done + index)
            learner, metrics, error = algorithm.learn(state.learner, minibatch)
            if not settings.prioritized:
                return OffPolicyState(learner, state.replay), metrics
            size = jnp.abs(collectives.joined(error) if split else error) + LEAST_ERROR
            priorities = reprioritize(state.replay, batch, size**settings.priority_exponent)
            return OffPolicyState(learner, priorities), metrics

        def accumulate(index: jax.Array, carry: Tree) -> tuple[OffPolicyState, Metrics]:
            state, metrics = learn(index, carry[0])
            return state, {k: x + metrics[k] / settings.gradient_steps for k, x in carry[1].items()}

        state = OffPolicyState(learner, replay._replace(rows=None))  # type: ignore[arg-type]
        zeros = jax.tree.map(jnp.zeros_like, learn.eval_shape(jnp.uint32(0), state)[1])
        ready, steps = reached(step, self._warm_up), np.uint32(settings.gradient_steps)
        count = steps if ready is True else jnp.uint32(ready) * steps
        state, metrics = lax.fori_loop(np.uint32(0), count, accumulate, (state, zeros))
        state = state._replace(replay=state.replay._replace(rows=replay.rows))
        return state, collectives.mean(metrics)


def make_off_policy(config: Config[ReplaySettings], env: Env, objective: Objective) -> OffPolicy:
    settings, num_envs = config.agent, config.env.num_envs
    if settings.buffer_size < config.steps_per_update:
        raise InputError(
            f"agent.buffer_size = {settings.buffer_size} should hold at least one rollout of "
            f"{config.steps_per_update} steps (env.num_envs x agent.rollout_length)"
        )
    action, capacity = one_action(env.action_spec), -(-settings.buffer_size // num_envs)
    buffer = Buffer(env.observation_spec, action, num_envs, capacity, settings.n_step)
    return OffPolicy(settings, buffer, env.action_spec, config.total_steps, objective)
