"""PQN (Gallici et al. 2024): Q(lambda) on fresh rollouts, with no replay or target network."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.exploration import EpsilonSettings, epsilon_greedy
from jaxrl.agents.common.minibatches import Batch, check_minibatches
from jaxrl.agents.common.on_policy import EpochSettings, OnPolicy
from jaxrl.agents.common.optimizers import make_optimizer
from jaxrl.agents.common.parts import Learner, LearnerState, Parts
from jaxrl.core.settings import Config
from jaxrl.core.types import Agent, Env, Explore, Key, Metrics, Rollout, TimeStep, Tree
from jaxrl.core.values import Fraction, OptionalPositive
from jaxrl.networks import apply_to_timestep
from jaxrl.networks.network import count_actions
from jaxrl.networks.q_values import named_q_values
from jaxrl.networks.trunk import with_head


class PQNSettings(EpsilonSettings, EpochSettings):
    max_grad_norm: OptionalPositive = 10.0
    q_lambda: Fraction = 0.65
    """How far targets look ahead: 0 is one step, and 1 the whole return."""

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | {"network.shared": "agent.name"}


class Extras(NamedTuple):
    max_q: jax.Array
    memory: Tree  # After the step: the last one values the rollout's final observation.
    outputs: Tree = None


def pqn_loss(learner: Learner, batch: Batch) -> Metrics:
    """The loss of `pqn`."""
    q = losses.of_action(learner.online(batch.obs)["q"], batch.action)
    return {"loss": losses.value_loss(q, batch.target), "q": q}


def pqn(settings: PQNSettings, learning: OnPolicy) -> Agent:
    network = learning.network

    def act(
        params: Tree, memory: Tree, timestep: TimeStep, key: Key, step: jax.Array, explore: Explore
    ) -> tuple[jax.Array, Tree, Extras]:
        noise_key = jax.random.fold_in(key, 2) if explore else None
        outputs, memory = apply_to_timestep(network, params, memory, timestep, noise_key)
        action = epsilon_greedy(outputs["q"], settings.epsilon(step, explore), key)
        return action, memory, Extras(outputs["q"].max(-1), memory, learning.keeps(outputs))

    def predict(params: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs, _ = apply_to_timestep(network, params, memory, timestep)
        return {"q_values": outputs.pop("q")} | outputs

    def update(
        state: LearnerState, rollout: Rollout, key: Key, step: jax.Array
    ) -> tuple[LearnerState, Metrics]:
        final = learning.final_outputs(state.params, rollout)
        max_q = jnp.concatenate([rollout.extras.max_q, final["q"].max(-1)[None]])
        state, batch = learning.prepare(
            state,
            rollout,
            final,
            action=rollout.actions,
            value=max_q[:-1],
            target=losses.q_lambda(rollout.timesteps, max_q, settings.gamma, settings.q_lambda),
            log_prob=None,
            advantage=None,
            final_value=max_q[-1:],
        )
        state, metrics = learning.learn_in_epochs(settings, state, batch, key, step)
        return state, metrics | {"epsilon": settings.epsilon(step, Explore.TRAINING)}

    init, evaluation = learning.init, settings.describe_evaluation()
    return Agent(init, lambda x: x.params, network.init_memory, act, update, evaluation, predict)


def make(config: Config[PQNSettings], env: Env, parts: Parts) -> Agent:
    check_minibatches(config, config.agent.num_minibatches)
    network = with_head(config, env, partial(named_q_values, count_actions(config, env)))
    radam = make_optimizer(config, lambda: [optax.scale_by_radam()])
    return pqn(config.agent, OnPolicy(parts.or_else(network=network, loss=pqn_loss), radam))
