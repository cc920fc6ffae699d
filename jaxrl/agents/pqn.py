"""PQN (Gallici et al. 2024): Q(lambda) on fresh rollouts, with no replay or target network."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.batch import (
    acted_on,
    as_columns,
    check_minibatches,
    mean_gradient,
    shuffled_columns,
    take,
)
from jaxrl.agents.descent import make_descent
from jaxrl.agents.epsilon_greedy import EpsilonSettings, epsilon_greedy
from jaxrl.agents.on_policy import State
from jaxrl.networks import look
from jaxrl.networks.q_values import make_q_network
from jaxrl.returns import q_lambda
from jaxrl.settings import Config, Fraction, Positive, Size
from jaxrl.types import Agent, Env, Explore, Key, Metrics, Rollout, TimeStep, Tree


class Settings(EpsilonSettings):
    anneal_learning_rate: bool = True
    max_grad_norm: Positive = 10.0
    epochs: Size = 4
    num_minibatches: Size = 4
    q_lambda: Fraction = 0.65

    def unread(self) -> dict[str, str]:
        return super().unread() | {"network.shared": "agent.name"}


class Extras(NamedTuple):
    max_q: jax.Array
    memory: Tree  # After the step: the last one values the rollout's final observation.


class Batch(NamedTuple):
    obs: Tree
    first: jax.Array
    action: jax.Array
    target: jax.Array
    valid: jax.Array
    memory: Tree


def make(config: Config, env: Env) -> Agent:
    settings = cast(Settings, config.agent)
    check_minibatches(config, settings.num_minibatches)
    network = make_q_network(config, env)
    descent = make_descent(config, optax.scale_by_radam())

    def init(key: Key) -> State:
        params = network.init(key)
        return State(params, descent.init(params))

    def act(
        params: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, Extras]:
        outputs, memory = look(network, params, memory, timestep)
        action = epsilon_greedy(outputs["q"], settings.epsilon(step, explore), key)
        return action, memory, Extras(outputs["q"].max(-1), memory)

    def prepare(params: Tree, rollout: Rollout) -> Batch:
        timesteps, extras = rollout.timesteps, rollout.extras
        memory, final = jax.tree.map(lambda x: x[-1], (extras.memory, timesteps))
        final_q = look(network, params, memory, final)[0]["q"]
        max_q = jnp.concatenate([extras.max_q, final_q.max(-1)[None]])
        target = q_lambda(timesteps, max_q, settings.gamma, settings.q_lambda)
        obs, first = timesteps.obs, timesteps.first[:-1]
        memory = jax.tree.map(lambda x: x[None], rollout.memory)
        return Batch(obs, first, rollout.actions, target, rollout.valid, memory)

    def row_terms(params: Tree, batch: Batch) -> Metrics:
        memory = jax.tree.map(lambda x: x[0], batch.memory)
        q = network.apply(params, memory, batch.obs, batch.first)[0]["q"]
        chosen = (q * jax.nn.one_hot(batch.action, q.shape[-1])).sum(-1)
        return {"loss": optax.l2_loss(chosen, batch.target), "q": chosen}

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        batch = as_columns(prepare(state.params, rollout))
        params = network.observe(state.params, rollout.timesteps.obs, acted_on(rollout))
        state = state._replace(params=params)

        def descend(state: State, columns: jax.Array) -> tuple[State, Metrics]:
            grads, metrics = mean_gradient(row_terms, state.params, take(batch, columns))
            return State(*descent.apply(*state, grads, step)), metrics

        order = shuffled_columns(batch, key, settings.epochs, settings.num_minibatches)
        state, metrics = jax.lax.scan(descend, state, order)
        return state, jax.tree.map(jnp.mean, metrics) | {
            "epsilon": settings.epsilon(step, Explore.TRAINING),
            "learning_rate": descent.rate_at(step),
        }

    evaluation = settings.describe_evaluation()
    return Agent(init, lambda state: state.params, network.init_memory, act, update, evaluation)
