"""DQN (Mnih et al. 2015), with each part of Rainbow (Hessel et al. 2018) as an option."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from pydantic import model_validator

from jaxrl import losses
from jaxrl.agents.common.exploration import EpsilonSettings, epsilon_greedy
from jaxrl.agents.common.objectives import Changes, Learner, Objective
from jaxrl.agents.common.off_policy import Algorithm, Minibatch, ReplaySettings, make_off_policy
from jaxrl.agents.common.optimizers import Optimizer, make_optimizer
from jaxrl.core import collectives
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, TimeStep, Tree
from jaxrl.core.values import Fraction, NonNegative, OptionalFraction, Positive, Real, Size
from jaxrl.networks.model import Model, with_features
from jaxrl.networks.noisy import add_noise_scales, perturb
from jaxrl.networks.q_values import make_q_model
from jaxrl.replay.buffer import Transitions


class DQNSettings(ReplaySettings, EpsilonSettings):
    """The [agent] table of `dqn`."""

    learning_rate: NonNegative = 1e-4
    batch_size: Size = 32
    target_period: Size = 250
    tau: Fraction = 1.0
    adam_epsilon: Positive = 1e-8
    """What Adam adds to the root of the mean square."""
    double: bool = False
    """The online network chooses the next action, and the target network values it."""
    dueling: bool = False
    """An action's value is the state's, plus a centred advantage."""
    split_streams: bool = False
    """The value and the advantages each read their own half of the torso's features."""
    noisy: bool = False
    """Learned noise on every dense layer takes the place of epsilon."""
    noisy_evaluation: bool = False
    """Evaluation keeps that noise."""
    atoms: Size = 1
    """Outputs for each action. Above 1, they are C51's distribution over that many returns."""
    min_value: Real = -10.0
    """The lowest of those returns."""
    max_value: Real = 10.0
    """The highest of those returns."""
    priority_by: Literal["kl", "cross_entropy"] = "kl"
    """What counts as C51's error for a priority."""
    advantage_learning: Fraction = 0.0
    """A target falls by this share of its action's shortfall from the best."""
    average_decay: OptionalFraction = None
    """Evaluate an average of the weights, which keeps this share at each gradient step."""

    @model_validator(mode="after")
    def _support_rises(self) -> Self:
        if self.min_value >= self.max_value:
            raise ValueError("agent.min_value should be less than agent.max_value")
        return self

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.atoms == 1:
            unused |= dict.fromkeys(("agent.min_value", "agent.max_value"), "agent.atoms")
            unused["agent.priority_by"] = "agent.atoms"
        else:
            unused["agent.advantage_learning"] = "agent.atoms"
        if not self.prioritized:
            unused["agent.priority_by"] = "agent.prioritized"
        if not self.dueling:
            unused["agent.split_streams"] = "agent.dueling"
        if not self.noisy:
            unused["agent.noisy_evaluation"] = "agent.noisy"
        if self.noisy:
            unused |= {f"agent.epsilon_{end}": "agent.noisy" for end in ("start", "end", "steps")}
        return unused


class DQNState(NamedTuple):
    params: Tree
    target: Tree
    average: Tree | None
    optimizer: optax.OptState
    loss_state: Tree = None


def support(settings: DQNSettings) -> jax.Array:
    return jnp.linspace(settings.min_value, settings.max_value, settings.atoms)


def expected_values(settings: DQNSettings, outputs: jax.Array) -> jax.Array:
    return outputs if settings.atoms == 1 else jax.nn.softmax(outputs) @ support(settings)


def dqn_loss(settings: DQNSettings, learner: Learner, batch: Transitions) -> Metrics:
    q_target_t = learner.target(batch.next_obs)
    q_selector_t = learner.detached(batch.next_obs) if settings.double else q_target_t
    best_t = losses.double_q_value(q_target_t, expected_values(settings, q_selector_t))
    all_q_tm1 = learner.online(batch.obs)
    q_tm1 = losses.of_action(all_q_tm1, batch.action)
    if settings.atoms == 1:
        # Bellemare et al. 2016, but by the online values, which saves a pass of the target network.
        shortfall = jax.lax.stop_gradient(all_q_tm1.max(-1) - q_tm1)
        target = losses.td_target(batch.reward, batch.discount, best_t)
        error = target - settings.advantage_learning * shortfall - q_tm1
        return {"loss": optax.huber_loss(error), "error": error, "q": q_tm1}
    # C51 (Bellemare et al. 2017).
    atoms = support(settings)
    returns = losses.td_target(batch.reward, batch.discount, jnp.broadcast_to(atoms, best_t.shape))
    target = losses.categorical_projection(returns, jax.nn.softmax(best_t), atoms)
    kl = losses.categorical_loss(q_tm1, target)
    error = kl if settings.priority_by == "kl" else optax.softmax_cross_entropy(q_tm1, target)
    return {"loss": kl, "error": error, "q": expected_values(settings, q_tm1)}


def dqn(
    settings: DQNSettings,
    model: Model,
    optimizer: Optimizer,
    objective: Objective,
    q_values: Callable[[jax.Array], jax.Array],
) -> Algorithm:
    def init(key: Key) -> DQNState:
        params = add_noise_scales(model.init(key)) if settings.noisy else model.init(key)
        average = None if settings.average_decay is None else params
        return DQNState(params, params, average, optimizer.init(params), objective.initial_state)

    def policy(state: DQNState) -> Tree:
        return {"online": state.params, "average": state.average}

    def sample(
        policy: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree]:
        noise_key, action_key = jax.random.split(key)
        training = explore == Explore.TRAINING
        params = policy["online"] if training else _evaluated(policy)
        if training or (explore and settings.noisy_evaluation):
            params = perturb(params, noise_key)
        q = q_values(model.apply(params, timestep.obs))
        epsilon = 0.0 if training and settings.noisy else settings.epsilon(step, explore)
        return epsilon_greedy(q, epsilon, action_key), memory

    def predict(policy: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs, features = with_features(model, _evaluated(policy), timestep.obs)
        return {"q_values": q_values(outputs), "features": features}

    def observe(state: DQNState, obs: Tree, valid: jax.Array) -> DQNState:
        params, target, average = (x and model.observe(x, obs, valid) for x in state[:3])
        return state._replace(params=params, target=target, average=average)

    def learn(state: DQNState, minibatch: Minibatch) -> tuple[DQNState, Metrics, jax.Array]:
        noise_keys, step = jax.random.split(minibatch.key, 3), minibatch.step
        dropout_key, loss_key = minibatch.spare_keys()

        def loss(params: Tree) -> tuple[jax.Array, Tree]:
            weights = state.target, state.params, model.learning(params, dropout_key)
            target, detached, online = (
                partial(model.apply, x) for x in map(perturb, weights, noise_keys)
            )
            learner = Learner(online, detached, target, params, state.loss_state, loss_key, step)
            return minibatch.loss(objective, learner)

        grads, (means, error) = jax.grad(loss, has_aux=True)(state.params)
        params, moments = optimizer.step(state.params, state.optimizer, grads, step, means["loss"])
        params = model.after_step(state.params, params, dropout_key, minibatch.transitions.obs)
        follow = partial(optax.incremental_update, params)
        target = minibatch.every(
            settings.target_period, lambda x: follow(x, settings.tau), state.target
        )
        decay = settings.average_decay
        average = None if decay is None else follow(state.average, 1 - decay)
        loss_state = objective.update_state(state.loss_state, collectives.mean(means))
        metrics = means | optimizer.metrics(step)
        if not settings.noisy:
            metrics["epsilon"] = settings.epsilon(step, Explore.TRAINING)
        return DQNState(params, target, average, moments, loss_state), metrics, error

    return Algorithm(init, policy, sample, predict, observe, learn, settings.describe_evaluation())


def _evaluated(policy: Tree) -> Tree:
    return policy["average"] or policy["online"]


def make(config: Config[DQNSettings], env: Env, changes: Changes) -> Agent:
    settings = config.agent
    model = make_q_model(config, env, settings.atoms, settings.dueling, settings.split_streams)
    adam = make_optimizer(config, lambda: [optax.scale_by_adam(eps=settings.adam_epsilon)])
    objective = changes.objective(partial(dqn_loss, settings))
    q_values = changes.q_values or partial(expected_values, settings)
    algorithm = dqn(settings, model, adam, objective, q_values)
    return make_off_policy(config, env, objective).agent(algorithm)
