"""DQN (Mnih et al. 2015), with each part of Rainbow (Hessel et al. 2018) as an option."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from pydantic import model_validator

from jaxrl.agents.descent import make_descent
from jaxrl.agents.epsilon_greedy import EpsilonSettings, epsilon_greedy
from jaxrl.agents.off_policy import Algorithm, Lesson, ReplaySettings, with_replay
from jaxrl.networks.noisy import add_noise_scales, perturb
from jaxrl.networks.q_values import make_q_model
from jaxrl.returns import project
from jaxrl.settings import Config, Fraction, NonNegative, OptionalFraction, Positive, Real, Size
from jaxrl.types import Agent, Env, Explore, Key, Metrics, TimeStep, Tree


class Settings(ReplaySettings, EpsilonSettings):
    learning_rate: NonNegative = 1e-4
    adam_epsilon: Positive = 1e-8
    batch_size: Size = 32
    target_period: Size = 250
    tau: Fraction = 1.0
    double: bool = False
    dueling: bool = False
    noisy: bool = False
    atoms: Size = 1
    min_value: Real = -10.0
    max_value: Real = 10.0
    average_decay: OptionalFraction = None

    @model_validator(mode="after")
    def _support_rises(self) -> "Settings":
        if self.min_value >= self.max_value:
            raise ValueError("agent.min_value should be less than agent.max_value")
        return self

    def unread(self) -> dict[str, str]:
        unread = super().unread()
        if self.atoms == 1:
            unread |= dict.fromkeys(("agent.min_value", "agent.max_value"), "agent.atoms")
        if self.noisy:
            unread |= {f"agent.epsilon_{end}": "agent.noisy" for end in ("start", "end", "steps")}
        return unread


class State(NamedTuple):
    params: Tree
    target: Tree
    average: Tree | None
    optimizer: optax.OptState


def make(config: Config, env: Env) -> Agent:
    settings = cast(Settings, config.agent)
    model = make_q_model(config, env, settings.atoms, settings.dueling)
    descent = make_descent(config, optax.scale_by_adam(eps=settings.adam_epsilon))

    def support() -> jax.Array:
        return jnp.linspace(settings.min_value, settings.max_value, settings.atoms)

    def value(outputs: jax.Array) -> jax.Array:
        return outputs[..., 0] if settings.atoms == 1 else jax.nn.softmax(outputs) @ support()

    def init(key: Key) -> State:
        params = add_noise_scales(model.init(key)) if settings.noisy else model.init(key)
        average = None if settings.average_decay is None else params
        return State(params, params, average, descent.init(params))

    def policy(state: State) -> Tree:
        return {"online": state.params, "average": state.average}

    def sample(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree]:
        noise_key, action_key = jax.random.split(key)
        training = explore == Explore.TRAINING
        params = policy["online"] if training else policy["average"] or policy["online"]
        q = value(model.apply(perturb(params, noise_key) if training else params, timestep.obs))
        epsilon = 0.0 if training and settings.noisy else settings.epsilon(step, explore)
        return epsilon_greedy(q, epsilon, action_key), memory

    def observe(state: State, obs: Tree, valid: jax.Array) -> State:
        params, target, average = (x and model.observe(x, obs, valid) for x in state[:3])
        return State(params, target, average, state.optimizer)

    def learn(state: State, lesson: Lesson) -> tuple[State, Metrics, jax.Array]:
        batch, keys = lesson.batch, jax.random.split(lesson.key, 3)
        judged = chooser = model.apply(perturb(state.target, keys[0]), batch.next_obs)
        if settings.double:  # Van Hasselt et al. 2016.
            chooser = model.apply(perturb(state.params, keys[1]), batch.next_obs)
        following = _of_action(judged, value(chooser).argmax(-1))

        def loss(params: Tree) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            outputs = _of_action(model.apply(perturb(params, keys[2]), batch.obs), batch.action)
            if settings.atoms == 1:
                error = batch.reward + batch.discount * value(following) - value(outputs)
                losses = optax.huber_loss(error)
            else:  # C51 (Bellemare et al. 2017).
                returns = batch.reward[:, None] + batch.discount[:, None] * support()
                target = project(returns, jax.nn.softmax(following), support())
                error = losses = optax.kl_divergence(jax.nn.log_softmax(outputs), target)
            return (lesson.weight * losses).mean(), (value(outputs).mean(), error)

        (mean_loss, (q, error)), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        params, optimizer = descent.apply(state.params, state.optimizer, grads, lesson.step)
        target = lesson.every(
            settings.target_period,
            lambda target: optax.incremental_update(params, target, settings.tau),
            state.target,
        )
        average = state.average
        if settings.average_decay is not None:
            average = optax.incremental_update(params, average, 1 - settings.average_decay)
        metrics = {"loss": mean_loss, "q": q, "learning_rate": descent.rate_at(lesson.step)}
        if not settings.noisy:
            metrics["epsilon"] = settings.epsilon(lesson.step, Explore.TRAINING)
        return State(params, target, average, optimizer), metrics, error

    evaluation = settings.describe_evaluation()
    return with_replay(config, env, Algorithm(init, policy, sample, observe, learn, evaluation))


def _of_action(outputs: jax.Array, action: jax.Array) -> jax.Array:
    return (outputs * jax.nn.one_hot(action, outputs.shape[1])[..., None]).sum(1)
