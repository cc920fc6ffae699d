"""Proximal policy optimisation (Schulman et al. 2017), or its passes over a teacher's actions."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.batch import Batch, as_columns, check_minibatches, shuffled_columns, take
from jaxrl.agents.on_policy import Learner, OnPolicySettings, State, policy_gradient_loss
from jaxrl.errors import InputError
from jaxrl.moments import standardize
from jaxrl.networks import Outputs
from jaxrl.settings import Config, Fraction, NonNegative, OptionalName, Positive, Size
from jaxrl.types import ActionSpec, Agent, DiscreteSpec, Env, Key, Metrics, Rollout

OWN_ADVICE = "env"  # As a teacher: the environment itself says what to do.


class Settings(OnPolicySettings):
    epochs: Size = 4
    num_minibatches: Size = 4
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.2
    clip_value: bool = False
    balance_coef: NonNegative = 0.0
    teacher: OptionalName = None

    def unread(self) -> dict[str, str]:
        keys = ("agent.clip", "agent.clip_value", "agent.balance_coef") if self.teacher else ()
        return super().unread() | dict.fromkeys(keys, "agent.teacher")


def make(config: Config, env: Env, *additions: Any) -> Agent:
    settings = cast(Settings, config.agent)
    check_minibatches(config, settings.num_minibatches)
    if not isinstance(env.action_spec, DiscreteSpec) and settings.balance_coef:
        raise InputError(f"agent.balance_coef needs discrete actions, unlike {config.env.id}'s")

    def loss(outputs: Outputs, batch: Batch) -> Metrics:
        log_ratio = outputs["policy"].log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(jnp.where(batch.valid, log_ratio, 0))
        clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        value_loss = optax.l2_loss(outputs["value"], batch.target)
        if settings.clip_value:
            change = jnp.clip(outputs["value"] - batch.value, -settings.clip, settings.clip)
            value_loss = jnp.maximum(value_loss, optax.l2_loss(batch.value + change, batch.target))
        return {
            "policy_loss": -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage),
            "value_loss": value_loss,
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": (jnp.abs(ratio - 1) > settings.clip).astype(jnp.float32),
        }

    adam = optax.scale_by_adam(eps=1e-5)
    learner = Learner(config, env, adam, _imitation_loss if settings.teacher else loss, *additions)

    def update(state: State, rollout: Rollout, key: Key, step: jax.Array) -> tuple[State, Metrics]:
        state, batch = learner.prepare(state, rollout, settings.gae_lambda)
        if settings.teacher:
            if "advice" not in rollout.timesteps.info:
                raise InputError(f'agent.teacher: {config.env.id} gives no info["advice"]')
            batch = batch._replace(action=rollout.timesteps.info["advice"][:-1])
        batch = as_columns(batch._replace(obs=rollout.timesteps.obs))
        bonus = settings.balance_coef * _rarity(batch, env.action_spec)

        def descend(state: State, columns: jax.Array) -> tuple[State, Metrics]:
            minibatch = take(batch, columns)
            advantage = standardize(minibatch.advantage, minibatch.valid) + bonus[:, columns]
            return learner.descend(state, minibatch._replace(advantage=advantage), step)

        order = shuffled_columns(batch, key, settings.epochs, settings.num_minibatches)
        state, metrics = jax.lax.scan(descend, state, order)
        return state, jax.tree.map(jnp.mean, metrics)

    return learner.agent(update)


def _imitation_loss(outputs: Outputs, batch: Batch) -> Metrics:
    """DAgger (Ross et al. 2011). The critic learns too, for reinforcement to go on from."""
    terms = policy_gradient_loss(outputs, batch._replace(advantage=jnp.ones(batch.valid.shape)))
    return terms | {"agreement": (outputs["policy"].mode() == batch.action).astype(jnp.float32)}


def _rarity(batch: Batch, spec: ActionSpec) -> jax.Array:
    """How rare each row's action is in the whole batch; 0 when all are equally common.

    As an advantage, this is the gradient of the entropy of the actions' overall shares.
    """
    if not isinstance(spec, DiscreteSpec):
        return jnp.zeros(batch.valid.shape)
    counts = 1 + jax.nn.one_hot(batch.action, spec.n).sum((0, 1), where=batch.valid[..., None])
    return -jnp.log(counts / counts.mean())[batch.action]
