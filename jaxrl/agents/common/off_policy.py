"""What every agent with replay shares: storing rollouts, and gradient steps on drawn batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.optimizers import OptimizerSettings, progress
from jaxrl.agents.common.parts import Parts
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
from jaxrl.networks.network import blank_observations
from jaxrl.replay.buffer import Buffer, Kept, Replay, importance_weights, reprioritize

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
    """The exponent of the importance weights at first."""
    beta_end: Fraction = 1.0
    """That exponent at total_steps."""

    def unused_keys(self) -> dict[str, str]:
        keys = ("agent.priority_exponent", "agent.beta_start", "agent.beta_end")
        priorities = () if self.prioritized else keys
        unused = dict.fromkeys(("network.shared", "network.memory"), "agent.name")
        return super().unused_keys() | unused | dict.fromkeys(priorities, "agent.prioritized")

    @property
    def first_learning_step(self) -> int:
        return self.learning_starts

    def returns_at(self, step: jax.Array) -> tuple[Scalar, jax.Array | None]:
        """The discount at this step of the run, and the steps in a return if not all `n_step`."""
        return self.gamma, None


def every(period: int, number: jax.Array, change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Changes the state at one gradient step in that many."""
    if period == 1:
        return change(state)
    return either(number % period == 0, lambda: change(state), lambda: state)


# (state, minibatch) -> (state, metrics, each transition's error)
Learn = Callable[[Tree, Minibatch], tuple[Tree, Metrics, Any]]


class Algorithm(NamedTuple):
    """An Agent without its replay. A sample is an action in the networks' units."""

    init: Callable[[Key], Tree]
    policy: Callable[[Tree], Tree]
    # (policy, memory, timestep, key, step, explore) -> (sample, memory, what replay keeps of it)
    sample: Callable[..., tuple[jax.Array, Tree, Kept | None]]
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
    parts: Parts

    @property
    def _steps_per_update(self) -> int:
        return self.buffer.num_envs * self.settings.rollout_length

    @property
    def _starts(self) -> int:
        """Before then there is no whole sequence to draw."""
        return max(self.settings.learning_starts, self.buffer.reach * self.buffer.num_envs)

    @property
    def _warm_up(self) -> int:
        return self._starts - self._steps_per_update

    def agent(self, algorithm: Algorithm) -> Agent:
        return Agent(
            partial(self._init, algorithm),
            lambda state: algorithm.policy(state.learner),
            algorithm.init_memory,
            partial(self._act, algorithm),
            partial(self._update, algorithm),
            algorithm.evaluation,
            algorithm.predict,
            self._warm_up,
        )

    def _init(self, algorithm: Algorithm, key: Key) -> OffPolicyState:
        learner = algorithm.init(key)

        def kept_of_one_row() -> Kept | None:
            obs, no = blank_observations(self.buffer.observation_spec, (1,)), jnp.zeros(1, bool)
            timestep = TimeStep(obs, jnp.zeros(1), jnp.ones(1), no, no, {})
            seen = algorithm.policy(learner), algorithm.init_memory(1), timestep
            kept = algorithm.sample(*seen, key, jnp.int32(0), Explore.TRAINING)[2]
            return jax.tree.map(lambda x: x[0], kept)

        kept = jax.eval_shape(kept_of_one_row) if self.buffer.sequence_length else None
        return OffPolicyState(learner, self.buffer.init(kept))

    def _act(
        self,
        algorithm: Algorithm,
        policy: Tree,
        memory: Tree,
        timestep: TimeStep,
        key: Key,
        step: jax.Array,
        explore: Explore,
    ) -> tuple[jax.Array, Tree, Tree]:
        sample, memory, kept = algorithm.sample(policy, memory, timestep, key, step, explore)
        if explore == Explore.TRAINING:
            random = uniform_sample(key, len(timestep.first), self.action_spec)
            sample = jnp.where(step < float(self._starts), random, sample)
        return to_action(sample, self.action_spec), memory, (sample, kept) if kept else sample

    def _update(
        self,
        algorithm: Algorithm,
        state: OffPolicyState,
        rollout: Rollout,
        key: Key,
        step: jax.Array,
    ) -> tuple[OffPolicyState, Metrics]:
        settings = self.settings
        samples, kept = rollout.extras if state.replay.rows.kept else (rollout.extras, None)
        replay = self.buffer.add(state.replay, rollout._replace(actions=samples), kept)
        seen = jax.tree.map(lambda x: x[:-1], rollout.timesteps.obs)
        learner = algorithm.observe(state.learner, seen, rollout.valid)
        done = (step // self._steps_per_update).astype(jnp.uint32) * settings.gradient_steps
        rise = (settings.beta_end - settings.beta_start) * progress(step, self.total_steps)
        beta = settings.beta_start + rise

        # The rows stay out of the carry, where a vmapped loop would copy them at each step.
        @jax.jit
        def learn(index: jax.Array, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            whole = state.replay._replace(rows=replay.rows)
            batch = self.buffer.sample(
                whole, draw_key, settings.batch_size, *settings.returns_at(step)
            )
            weight = importance_weights(batch.priority, beta if settings.prioritized else 0)
            shown = self.parts.transform(batch, jax.random.fold_in(draw_key, 1))
            valid = jnp.ones(settings.batch_size, bool)
            minibatch = Minibatch(shown, valid, weight, learn_key, step, done + index)
            learner, metrics, error = algorithm.learn(state.learner, minibatch)
            if not settings.prioritized:
                return OffPolicyState(learner, state.replay), metrics
            size = jnp.abs(error) + LEAST_ERROR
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
        return state, metrics


def make_off_policy(config: Config[ReplaySettings], env: Env, parts: Parts) -> OffPolicy:
    settings, num_envs = config.agent, config.env.num_envs
    if settings.buffer_size < config.steps_per_update:
        raise InputError(
            f"agent.buffer_size = {settings.buffer_size} should hold at least one rollout of "
            f"{config.steps_per_update} steps (env.num_envs x agent.rollout_length)"
        )
    action, capacity = one_action(env.action_spec), -(-settings.buffer_size // num_envs)
    lengths = settings.n_step, parts.sequence_length
    buffer = Buffer(env.observation_spec, action, num_envs, capacity, *lengths)
    return OffPolicy(settings, buffer, env.action_spec, config.total_steps, parts)
