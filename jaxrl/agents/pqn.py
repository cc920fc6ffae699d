"""PQN (Gallici et al. 2024): Q(lambda) on fresh rollouts, with no replay or target network."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.exploration import EpsilonSettings, epsilon_greedy
from jaxrl.agents.common.minibatches import Batch, batch_of, check_minibatches
from jaxrl.agents.common.objectives import Changes, Learner
from jaxrl.agents.common.on_policy import EpochSettings, OnPolicy, OnPolicyState, run_epochs
from jaxrl.agents.common.optimizers import make_optimizer
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, Rollout, TimeStep, Tree
from jaxrl.core.values import Fraction, OptionalPositive
from jaxrl.networks import apply_to_timestep
from jaxrl.networks.q_values import make_q_network


class PQNSettings(EpsilonSettings, EpochSettings):
    max_grad_norm: OptionalPositive = 10.0
    q_lambda: Fraction = 0.65
    """How far targets look ahead: 0 is one step, and 1 the whole return."""

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | {"network.shared": "agent.name"}


class Extras(NamedTuple):
    max_q: jax.Array
    memory: Tree  # After the step: the last one values the rollout's final observation.


def pqn_loss(learner: Learner, batch: Batch) -> Metrics:
    q = losses.of_action(learner.online(batch.obs)["q"], batch.action)
    return {"loss": losses.value_loss(q, batch.target), "q": q}


def pqn(settings: PQNSettings, parts: OnPolicy) -> Agent:
    def act(
        params: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, Extras]:
        outputs, memory = apply_to_timestep(parts.network, params, memory, timestep)
        action = epsilon_greedy(outputs["q"], settings.epsilon(step, explore), key)
        return action, memory, Extras(outputs["q"].max(-1), memory)

    def predict(params: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs, _ = apply_to_timestep(parts.network, params, memory, timestep)
        return {"q_values": outputs["q"], "features": outputs["features"]}

    def update(
        state: OnPolicyState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[OnPolicyState, Metrics]:
        final_q = parts.final_outputs(state.params, rollout)["q"]
        max_q = jnp.concatenate([rollout.extras.max_q, final_q.max(-1)[None]])
        target = losses.q_lambda(rollout.timesteps, max_q, settings.gamma, settings.q_lambda)
        batch = batch_of(
            rollout,
            action=rollout.actions,
            value=max_q[:-1],
            target=target,
            log_prob=None,
            advantage=None,
        )
        gradient_step = partial(parts.gradient_step, step=step)
        state, metrics = run_epochs(
            settings, gradient_step, parts.observe(state, rollout), batch, key
        )
        return state, metrics | {"epsilon": settings.epsilon(step, Explore.TRAINING)}

    init_memory, evaluation = parts.network.init_memory, settings.describe_evaluation()
    return Agent(parts.init, lambda x: x.params, init_memory, act, update, evaluation, predict)


def make(config: Config[PQNSettings], env: Env, changes: Changes) -> Agent:
    check_minibatches(config, config.agent.num_minibatches)
    network = make_q_network(config, env)
    radam = make_optimizer(config, lambda: [optax.scale_by_radam()])
    return pqn(config.agent, OnPolicy(network, radam, changes.objective(pqn_loss)))
