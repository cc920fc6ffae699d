"""What every agent with replay shares: storing rollouts, and gradient steps on drawn batches."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl import across
from jaxrl.agents.descent import progress
from jaxrl.errors import InputError
from jaxrl.networks.distributions import to_action, uniform_sample
from jaxrl.replay.buffer import Buffer, Replay, Transitions, importance_weights, reprioritize
from jaxrl.settings import AgentSettings, Config, Fraction, Index, OptionalPositive, Size
from jaxrl.types import (
    Agent,
    Env,
    Explore,
    Key,
    Metrics,
    Rollout,
    TimeStep,
    Tree,
    one_action,
)

LEAST_ERROR = 1e-6  # So that every transition can be drawn again.


class ReplaySettings(AgentSettings):
    rollout_length: Size = 1
    anneal_learning_rate: bool = False
    max_grad_norm: OptionalPositive = None
    buffer_size: Size = 1_000_000
    batch_size: Size = 256
    learning_starts: Index = 5_000
    gradient_steps: Size = 1
    n_step: Size = 1
    target_period: Size = 1
    tau: Fraction = 0.005
    prioritized: bool = False
    priority_exponent: Fraction = 0.5
    beta_start: Fraction = 0.4

    def unread(self) -> dict[str, str]:
        priorities = () if self.prioritized else ("agent.priority_exponent", "agent.beta_start")
        unread = dict.fromkeys(("network.shared", "network.memory"), "agent.name")
        return super().unread() | unread | dict.fromkeys(priorities, "agent.prioritized")


class Lesson(NamedTuple):
    """All that one gradient step is given."""

    batch: Transitions
    weight: jax.Array  # Of each transition's loss.
    key: Key
    step: jax.Array
    number: jax.Array  # Gradient steps so far, as if learning began at step 0. Unbatched.

    def every(self, period: int, change: Callable[[Tree], Tree], state: Tree) -> Tree:
        if period == 1:
            return change(state)
        return lax.cond(self.number % period == 0, change, lambda state: state, state)


# (state, lesson) -> (state, metrics, each transition's error)
Learn = Callable[[Tree, Lesson], tuple[Tree, Metrics, jax.Array]]


class Algorithm(NamedTuple):
    """An Agent without its replay. A sample is an action in the networks' units."""

    init: Callable[[Key], Tree]
    policy: Callable[[Tree], Tree]
    # (policy, memory, timestep, key, step, explore) -> (sample, memory)
    sample: Callable[[Tree, Tree, TimeStep, Key, jax.Array, Explore], tuple[jax.Array, Tree]]
    # (state, obs, valid) -> state whose input statistics include these rows
    observe: Callable[[Tree, Tree, jax.Array], Tree]
    learn: Learn
    evaluation: str
    init_memory: Callable[[int], Tree] = lambda num_envs: {}


class State(NamedTuple):
    learner: Tree
    replay: Replay

    @property
    def params(self) -> Tree:
        return self.learner.params


def with_replay(config: Config, env: Env, algorithm: Algorithm) -> Agent:
    settings, buffer = cast(ReplaySettings, config.agent), _make_buffer(config, env)
    # Before n steps of each environment there is no transition to draw.
    starts = float(max(settings.learning_starts, settings.n_step * config.env.num_envs))

    def act(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, jax.Array]:
        def chosen() -> tuple[jax.Array, Tree]:
            return algorithm.sample(policy, memory, timestep, key, step, explore)

        def random() -> tuple[jax.Array, Tree]:
            return uniform_sample(key, len(timestep.first), env.action_spec), memory

        training = explore == Explore.TRAINING
        sample, next_memory = lax.cond(step < starts, random, chosen) if training else chosen()
        return to_action(sample, env.action_spec), next_memory, sample

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        replay = buffer.add(state.replay, rollout._replace(actions=rollout.extras))
        seen = jax.tree.map(lambda x: x[:-1], rollout.timesteps.obs)
        learner = algorithm.observe(state.learner, seen, rollout.valid)
        done = (step // config.steps_per_update).astype(jnp.uint32) * settings.gradient_steps
        beta = 1 - (1 - settings.beta_start) * (1 - progress(step, config.total_steps))

        # The rows stay out of the carry, where a vmapped loop would copy them at each step.
        @jax.jit
        def learn(index: jax.Array, state: State) -> tuple[State, Metrics]:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            whole = state.replay._replace(rows=replay.rows)
            batch = buffer.sample(whole, draw_key, settings.batch_size, settings.gamma)
            weight = importance_weights(batch.priority, beta if settings.prioritized else 0)
            own_key = across.own_key(learn_key)
            lesson = Lesson(*across.own_part((batch, weight)), own_key, step, done + index)  # type: ignore[call-arg]
            learner, metrics, error = algorithm.learn(state.learner, lesson)
            if not settings.prioritized:
                return State(learner, state.replay), metrics
            priority = (jnp.abs(across.joined(error)) + LEAST_ERROR) ** settings.priority_exponent
            return State(learner, reprioritize(state.replay, batch, priority)), metrics

        def accumulate(index: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = learn(index, carry[0])
            return state, {k: x + metrics[k] / settings.gradient_steps for k, x in carry[1].items()}

        state = State(learner, replay._replace(rows=None))  # type: ignore[arg-type]
        zeros = jax.tree.map(jnp.zeros_like, learn.eval_shape(jnp.uint32(0), state)[1])
        ready = step >= starts - config.steps_per_update
        count = jnp.uint32(ready) * settings.gradient_steps
        state, metrics = lax.fori_loop(jnp.uint32(0), count, accumulate, (state, zeros))
        return State(state.learner, state.replay._replace(rows=replay.rows)), across.mean(metrics)

    return Agent(
        lambda key: State(algorithm.init(key), buffer.init()),
        lambda state: algorithm.policy(state.learner),
        algorithm.init_memory,
        act,
        update,
        algorithm.evaluation,
    )


def _make_buffer(config: Config, env: Env) -> Buffer:
    settings = cast(ReplaySettings, config.agent)
    if settings.buffer_size < config.steps_per_update:
        raise InputError(
            f"agent.buffer_size = {settings.buffer_size} should hold at least one rollout of "
            f"{config.steps_per_update} steps (env.num_envs x agent.rollout_length)"
        )
    action = one_action(env.action_spec)
    capacity = -(-settings.buffer_size // config.env.num_envs)
    return Buffer(env.observation_spec, action, config.env.num_envs, capacity, settings.n_step)
