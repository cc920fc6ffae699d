"""What DDPG, TD3 and SAC share: an actor, critics of its actions, and slow copies of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.learning import Learning
from jaxrl.agents.common.minibatches import Minibatch
from jaxrl.agents.common.off_policy import ReplaySettings, every
from jaxrl.agents.common.optimizers import kernels, make_optimizer
from jaxrl.agents.common.parts import Learner, LearnerState, Loss, Parts
from jaxrl.core.settings import Config
from jaxrl.core.types import DiscreteSpec, Env, Key, Metrics, Scalar, TimeStep, Tree
from jaxrl.core.values import NonNegative, OptionalNonNegative
from jaxrl.networks.control import critics_first, make_actor, make_critics
from jaxrl.networks.network import apply_to_rows, with_features
from jaxrl.replay.buffer import Transitions


class ActorCriticsSettings(ReplaySettings):
    learning_rate: NonNegative = 3e-4
    critic_learning_rate: OptionalNonNegative = None
    """The critics' own rate; learning_rate, if unset."""
    critic_weight_decay: NonNegative = 0.0
    """An L2 penalty on the critics' kernels."""


class ActorCriticsState(NamedTuple):
    """The first three are dicts by the part's name, such as "actor" and "critics"."""

    params: dict[str, Tree]
    targets: dict[str, Tree]
    optimizers: dict[str, optax.OptState]
    loss_state: Tree = None


def critic_loss(learner: Learner, batch: Transitions) -> Metrics:
    """The critics' loss in `ddpg`, `td3` and `sac`. Each moves towards the lowest target."""
    q_t = learner.target(batch.next_obs, batch.next_action).min(0)
    target = losses.td_target(batch.reward, batch.discount, q_t + batch.next_bonus)
    q_tm1 = learner.online(batch.obs, batch.action)
    error = q_tm1 - target
    return {"loss": (error**2).mean(0), "error": jnp.abs(error).mean(0), "q": q_tm1.mean(0)}


@dataclass(frozen=True)
class ActorCritics:
    settings: ActorCriticsSettings
    action_size: int
    actor: Learning
    critics: Learning

    def init(self, key: Key, targets: tuple[str, ...] = ("actor", "critics")) -> ActorCriticsState:
        actor_key, critics_key = jax.random.split(key)
        states = {"actor": self.actor.init(actor_key), "critics": self.critics.init(critics_key)}
        return ActorCriticsState(
            {name: x.params for name, x in states.items()},
            {name: states[name].params for name in targets},
            {name: x.optimizer for name, x in states.items()},
            states["critics"].loss_state,
        )

    def policy(self, state: ActorCriticsState) -> Tree:
        return state.params["actor"]

    def outputs(self, actor: Tree, obs: Tree) -> jax.Array:
        return apply_to_rows(self.actor.network, actor, obs)

    def values(self, state: ActorCriticsState, obs: Tree, action: jax.Array) -> jax.Array:
        return apply_to_rows(self.critics.network, state.params["critics"], obs, action)

    def predict(self, actor: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"features": with_features(self.actor.network, actor, {}, timestep)[1]}

    def observe(self, state: ActorCriticsState, obs: Tree, valid: jax.Array) -> ActorCriticsState:
        for name, learning in (("actor", self.actor), ("critics", self.critics)):
            state = _with_part(state, name, learning.observe(_part(state, name), obs, valid))
        return state

    def fit_critics(
        self,
        state: ActorCriticsState,
        minibatch: Minibatch,
        next_action: Callable[[Tree, Key], tuple[jax.Array, Scalar]],
    ) -> tuple[ActorCriticsState, Metrics, Any]:
        """`next_action(next_obs, key)` gives the action to bootstrap from, and a bonus for it."""

        def loss(learner: Learner, batch: Transitions) -> Metrics:
            action_key, key = jax.random.split(learner.key)
            action, bonus = next_action(batch.next_obs, action_key)
            batch = batch._replace(next_action=action, next_bonus=bonus)
            return self.critics.parts.loss(learner._replace(key=key), batch)

        step = _by(self.critics, loss).gradient_step
        critics, means, error = step(_part(state, "critics"), minibatch, minibatch.batch.action)
        means["critic_loss"] = means.pop("loss")
        return _with_part(state, "critics", critics), means, error

    def improve_actor(
        self, state: ActorCriticsState, minibatch: Minibatch, loss: Loss
    ) -> tuple[ActorCriticsState, Metrics]:
        """Priorities correct the critics' targets, and leave the actor's loss unweighted."""
        key, weight = jax.random.fold_in(minibatch.key, 3), jnp.ones_like(minibatch.weight)
        minibatch = minibatch._replace(key=key, weight=weight)
        actor, means, _ = _by(self.actor, loss).gradient_step(_part(state, "actor"), minibatch)
        return _with_part(state, "actor", actor), means

    def move_targets(self, state: ActorCriticsState, minibatch: Minibatch) -> ActorCriticsState:
        def move(targets: dict[str, Tree]) -> Tree:
            followed = {name: state.params[name] for name in targets}
            return optax.incremental_update(followed, targets, self.settings.tau)

        period = self.settings.target_period
        return state._replace(targets=every(period, minibatch.number, move, state.targets))


def _by(learning: Learning, loss: Loss) -> Learning:
    return replace(learning, parts=learning.parts._replace(loss=loss))


def _part(state: ActorCriticsState, name: str) -> LearnerState:
    own = state.params[name], state.optimizers[name]
    return LearnerState(*own, state.loss_state, state.targets.get(name))


def _with_part(state: ActorCriticsState, name: str, part: LearnerState) -> ActorCriticsState:
    return ActorCriticsState(
        state.params | {name: part.params},
        state.targets | ({name: part.target} if part.target else {}),
        state.optimizers | {name: part.optimizer},
        part.loss_state,
    )


def make_actor_critics(
    config: Config[ActorCriticsSettings],
    env: Env,
    parts: Parts,
    critics: int,
    outputs_per_action: int = 1,
) -> ActorCritics:
    settings, spec, adam = config.agent, env.action_spec, optax.scale_by_adam()
    size = spec.n if isinstance(spec, DiscreteSpec) else len(spec.low)

    def penalised() -> list[optax.GradientTransformation]:
        return [optax.add_decayed_weights(settings.critic_weight_decay, kernels), adam]

    parts = parts.or_else(network=make_critics(config, env, critics, size), loss=critic_loss)
    actor = Parts(network=make_actor(config, env, outputs_per_action * size))
    return ActorCritics(
        settings,
        size,
        Learning(actor, make_optimizer(config, lambda: [adam])),
        Learning(
            parts._replace(network=critics_first(parts.network)),
            make_optimizer(config, penalised, lambda: settings.critic_learning_rate),
        ),
    )
