"""What PPO, A2C and REINFORCE share: acting, value targets and one step of the optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxrl.agents.batch import Batch, acted_on, mean_gradient
from jaxrl.agents.descent import make_descent
from jaxrl.moments import explained_variance
from jaxrl.networks import Network, Outputs, look
from jaxrl.networks.actor_critic import make_actor_critic
from jaxrl.networks.distributions import to_action
from jaxrl.networks.records import RECORDS
from jaxrl.returns import gae
from jaxrl.settings import AgentSettings, Config, NonNegative, Positive
from jaxrl.types import Agent, Env, Explore, Key, Metrics, Rollout, Scalar, TimeStep, Tree

# Both give [T, B] arrays. A Loss has "policy_loss" and "value_loss", and any more to be logged.
Loss = Callable[[Outputs, Batch], Metrics]
ExtraLoss = Callable[[Outputs, Batch], jax.Array]


class OnPolicySettings(AgentSettings):
    anneal_learning_rate: bool = True
    entropy_coef: NonNegative = 0.01
    value_coef: NonNegative = 0.5
    max_grad_norm: Positive = 0.5


class State(NamedTuple):
    params: Tree
    optimizer: optax.OptState


class Extras(NamedTuple):
    sample: jax.Array
    log_prob: jax.Array
    value: jax.Array
    memory: Tree  # After the step: the last one values the rollout's final observation.
    records: Tree


def policy_gradient_loss(outputs: Outputs, batch: Batch) -> Metrics:
    return {
        "policy_loss": -batch.advantage * outputs["policy"].log_prob(batch.action),
        "value_loss": optax.l2_loss(outputs["value"], batch.target),
    }


@dataclass
class Learner:
    """The parts of an on-policy agent that do not depend on its algorithm."""

    config: Config
    env: Env
    preconditioner: optax.GradientTransformation
    loss: Loss
    custom_network: Network | None = None
    extra_loss: ExtraLoss | None = None
    # Only right if the gradient is taken at the weights that acted.
    reuse_acting: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        assert isinstance(self.config.agent, OnPolicySettings)
        self.settings = self.config.agent
        self.network = self.custom_network or make_actor_critic(self.config, self.env)
        self._acting = self.network
        if self.reuse_acting:
            self._acting = make_actor_critic(self.config, self.env, record=True)
        self.descent = make_descent(self.config, self.preconditioner)

    def agent(self, update: Callable[..., tuple[State, Metrics]]) -> Agent:
        init_memory = self.network.init_memory
        return Agent(self.init, lambda state: state.params, init_memory, self.act, update)

    def init(self, key: Key) -> State:
        params = self.network.init(key)
        return State(params, self.descent.init(params))

    def act(
        self, params: Tree, memory: Tree, timestep: TimeStep, key: Key, step: Any, explore: Explore
    ) -> tuple[jax.Array, Tree, Extras]:
        outputs, memory = look(self._acting, params, memory, timestep)
        policy = outputs["policy"]
        sample = policy.sample(key) if explore else policy.mode()
        extras = Extras(
            sample, policy.log_prob(sample), outputs["value"], memory, outputs.get(RECORDS)
        )
        return to_action(sample, self.env.action_spec), memory, extras

    def prepare(self, state: State, rollout: Rollout, gae_lambda: Scalar) -> tuple[State, Batch]:
        """Adds advantages and targets to a rollout, and the rollout to the input statistics."""
        timesteps, extras = rollout.timesteps, rollout.extras
        memory, final = jax.tree.map(lambda x: x[-1], (extras.memory, timesteps))
        final_value = look(self.network, state.params, memory, final)[0]["value"]
        values = jnp.concatenate([extras.value, final_value[None]])
        advantage = gae(timesteps, values, self.settings.gamma, gae_lambda)
        batch = Batch(
            obs=jax.tree.map(lambda x: x[:-1], timesteps.obs),
            first=timesteps.first[:-1],
            action=extras.sample,
            reward=timesteps.reward[1:],
            log_prob=extras.log_prob,
            value=extras.value,
            advantage=advantage,
            target=advantage + extras.value,
            valid=rollout.valid,
            memory=jax.tree.map(lambda x: x[None], rollout.memory),
            records=extras.records,
        )
        params = self.network.observe(state.params, timesteps.obs, acted_on(rollout))
        return state._replace(params=params), batch

    def descend(self, state: State, batch: Batch, step: jax.Array) -> tuple[State, Metrics]:
        """One gradient step on the batch's valid rows."""
        grads, metrics = mean_gradient(self._row_terms, state.params, batch)
        metrics["learning_rate"] = self.descent.rate_at(step)
        metrics["explained_variance"] = explained_variance(batch.value, batch.target, batch.valid)
        return State(*self.descent.apply(*state, grads, step)), metrics

    def _row_terms(self, params: Tree, batch: Batch) -> Metrics:
        memory = jax.tree.map(lambda x: x[0], batch.memory)
        if batch.records:
            params = params | {
                RECORDS: jax.tree.map(lambda x: lax.collapse(x, 0, 2), batch.records)
            }
        outputs, _ = self.network.apply(params, memory, batch.obs, batch.first)
        terms = self.loss(outputs, batch) | {"entropy": outputs["policy"].entropy()}
        loss = (
            terms["policy_loss"]
            + self.settings.value_coef * terms["value_loss"]
            - self.settings.entropy_coef * terms["entropy"]
        )
        if self.extra_loss:
            terms["extra_loss"] = self.extra_loss(outputs, batch)
            chex.assert_equal_shape([terms["extra_loss"], batch.valid])
            loss += terms["extra_loss"]
        return terms | {"loss": loss}
