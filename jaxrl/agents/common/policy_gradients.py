"""What the policy-gradient agents share: acting, advantages, and the sum of their three losses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.minibatches import Batch
from jaxrl.agents.common.on_policy import OnPolicy
from jaxrl.agents.common.optimizers import OptimizerSettings, make_optimizer
from jaxrl.agents.common.parts import ExtraLoss, Learner, LearnerState, Loss, Parts
from jaxrl.core.moments import explained_variance
from jaxrl.core.settings import Config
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
)
from jaxrl.core.values import NonNegative, OptionalPositive
from jaxrl.networks import Outputs, apply_to_timestep
from jaxrl.networks.actor_critic import make_actor_critic
from jaxrl.networks.distributions import to_action
from jaxrl.networks.records import RECORDS

MOST_RECORDED_TRANSITIONS = 512


class PolicyGradientSettings(OptimizerSettings):
    max_grad_norm: OptionalPositive = 0.5
    entropy_coef: NonNegative = 0.01
    """The weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """The weight of the value loss, which is half the squared error."""
    greedy_evaluation: bool = False
    """Evaluation takes the likeliest action, and does not sample."""


class Extras(NamedTuple):
    sample: jax.Array
    log_prob: jax.Array
    value: jax.Array
    memory: Tree  # After the step: the last one values the rollout's final observation.
    records: Tree
    policy: Any = None
    outputs: Any = None


def total_loss(
    settings: PolicyGradientSettings,
    outputs: Outputs,
    policy_loss: jax.Array,
    value_loss: jax.Array,
) -> Metrics:
    entropy = outputs["policy"].entropy()
    loss = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
    return {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


def actor_critic_loss(settings: PolicyGradientSettings, learner: Learner, batch: Batch) -> Metrics:
    """The loss of `a2c` and `reinforce`."""
    outputs = learner.online(batch.obs)
    log_prob = outputs["policy"].log_prob(batch.action)
    policy_loss = losses.policy_gradient_loss(log_prob, batch.advantage)
    value_loss = losses.value_loss(outputs["value"], batch.target)
    return total_loss(settings, outputs, policy_loss, value_loss)


@dataclass(frozen=True)
class ActorCritic(OnPolicy):
    """The parts of a policy-gradient agent that do not depend on its algorithm."""

    action_spec: ActionSpec
    greedy_evaluation: bool

    def agent(
        self, learn: Callable[..., tuple[LearnerState, Metrics]], gamma: Scalar, gae_lambda: Scalar
    ) -> Agent:
        """`learn(state, batch, key, step)` is given each rollout, with its advantages."""

        def update(
            state: LearnerState, rollout: Rollout, key: Key, step: jax.Array
        ) -> tuple[LearnerState, Metrics]:
            state, batch = self._with_advantages(state, rollout, gamma, gae_lambda)
            state, metrics = learn(state, batch, key, step)
            explained = explained_variance(batch.value, batch.target, batch.valid)
            return state, metrics | {"explained_variance": explained}

        evaluation = "greedy" if self.greedy_evaluation else "sampled"
        init, init_memory = self.init, self.network.init_memory
        return Agent(
            init, lambda x: x.params, init_memory, self.act, update, evaluation, self.predict
        )

    def act(
        self, params: Tree, memory: Tree, timestep: TimeStep, key: Key, step: Any, explore: Explore
    ) -> tuple[jax.Array, Tree, Extras]:
        noise_key = jax.random.fold_in(key, 1) if explore else None
        outputs, memory = apply_to_timestep(self.network, params, memory, timestep, noise_key)
        policy, value, records = outputs["policy"], outputs["value"], outputs.get(RECORDS) or None
        sampled = explore == Explore.TRAINING if self.greedy_evaluation else explore
        sample = policy.sample(key) if sampled else policy.mode()
        kept = policy if self.parts.keep_old_policy else None, self.keeps(outputs)
        extras = Extras(sample, policy.log_prob(sample), value, memory, records, *kept)
        return to_action(sample, self.action_spec), memory, extras

    def predict(self, params: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        outputs, _ = apply_to_timestep(self.network, params, memory, timestep)
        outputs.pop(RECORDS, None)
        return outputs.pop("policy")._asdict() | outputs

    def _with_advantages(
        self, state: LearnerState, rollout: Rollout, gamma: Scalar, gae_lambda: Scalar
    ) -> tuple[LearnerState, Batch]:
        extras, final = rollout.extras, self.final_outputs(state.params, rollout)
        values = jnp.concatenate([extras.value, final["value"][None]])
        advantage = losses.gae(rollout.timesteps, values, gamma, gae_lambda)
        return self.prepare(
            state,
            rollout,
            final,
            action=extras.sample,
            log_prob=extras.log_prob,
            value=extras.value,
            advantage=advantage,
            target=advantage + extras.value,
            records=extras.records,
            old_policy=extras.policy,
            final_value=values[-1:],
        )


def actor_critic(
    config: Config[PolicyGradientSettings],
    env: Env,
    parts: Parts,
    direction: Callable[[], list[optax.GradientTransformation]],
    one_step: bool = False,
) -> ActorCritic:
    """`one_step` says that the only gradient is taken at the weights that acted."""
    reuse = one_step and not parts.by_plugin and _can_reuse_acting(config)
    parts = parts.or_else(network=make_actor_critic(config, env, record=reuse))
    if parts.extra_loss:
        parts = parts._replace(loss=partial(_plus, parts.loss, parts.extra_loss))
    optimizer = make_optimizer(config, direction)
    return ActorCritic(parts, optimizer, env.action_spec, config.agent.greedy_evaluation)


def _plus(loss: Loss, extra_loss: ExtraLoss, learner: Learner, batch: Batch) -> Metrics:
    terms, extra = loss(learner, batch), extra_loss(learner.online(batch.obs), batch)
    chex.assert_equal_shape([extra, batch.valid])
    return terms | {"loss": terms["loss"] + extra, "extra_loss": extra}


def _can_reuse_acting(config: Config) -> bool:
    """Whether the gradient is of the very function that acted, and its layers are cheap to keep."""
    changed = config.lag or config.network.normalize_observations
    small = config.steps_per_update <= MOST_RECORDED_TRANSITIONS
    return not changed and config.shards == 1 and small
