"""What DDPG, TD3 and SAC share: an actor, critics of its actions, and slow copies of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl import losses
from jaxrl.agents.common.objectives import Changes, Learner, Objective
from jaxrl.agents.common.off_policy import Minibatch, ReplaySettings
from jaxrl.agents.common.optimizers import Optimizer, kernels, make_optimizer
from jaxrl.core import collectives
from jaxrl.core.settings import Config
from jaxrl.core.types import DiscreteSpec, Env, Key, Metrics, Scalar, TimeStep, Tree
from jaxrl.core.values import NonNegative, OptionalNonNegative
from jaxrl.networks.control import make_actor, make_critics
from jaxrl.networks.model import Model, with_features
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
    """Every critic moves towards the lowest of their targets' values."""
    q_t = learner.target(batch.next_obs, batch.next_action).min(0)
    target = losses.td_target(batch.reward, batch.discount, q_t + batch.next_bonus)
    q_tm1 = learner.online(batch.obs, batch.action)
    error = q_tm1 - target
    return {"loss": (error**2).mean(0), "error": jnp.abs(error).mean(0), "q": q_tm1.mean(0)}


@dataclass(frozen=True)
class ActorCritics:
    settings: ActorCriticsSettings
    action_size: int
    actor: Model
    critics: Model
    optimizers: dict[str, Optimizer]  # By the part's name.
    objective: Objective  # Of the critics.

    def init(
        self, key: Key, targets: tuple[str, ...] = ("actor", "critics"), **more: Tree
    ) -> ActorCriticsState:
        actor_key, critics_key = jax.random.split(key)
        params = {"actor": self.actor.init(actor_key), "critics": self.critics.init(critics_key)}
        params |= more
        optimizers = {name: self.optimizers[name].init(x) for name, x in params.items()}
        followers = {name: params[name] for name in targets}
        return ActorCriticsState(params, followers, optimizers, self.objective.initial_state)

    def policy(self, state: ActorCriticsState) -> Tree:
        return state.params["actor"]

    def predict(self, actor: Tree, memory: Tree, timestep: TimeStep) -> dict[str, jax.Array]:
        return {"features": with_features(self.actor, actor, timestep.obs)[1]}

    def observe(self, state: ActorCriticsState, obs: Tree, valid: jax.Array) -> ActorCriticsState:
        def all_observe(parts: dict[str, Tree]) -> dict[str, Tree]:
            models = parts.keys() & {"actor", "critics"}
            return parts | {name: self.actor.observe(parts[name], obs, valid) for name in models}

        return state._replace(params=all_observe(state.params), targets=all_observe(state.targets))

    def gradient_step(
        self,
        state: ActorCriticsState,
        name: str,
        loss: Callable[[Tree], Tree],
        minibatch: Minibatch,
        *inputs: Tree,
    ) -> tuple[ActorCriticsState, jax.Array, Tree]:
        """For one part, on a function of its params that gives a loss and anything else.

        A part that is a network is given with the `inputs` that the loss applies it to.
        """
        old, (key, _) = state.params[name], minibatch.spare_keys()
        model = {"actor": self.actor, "critics": self.critics}.get(name)
        (value, more), grads = jax.value_and_grad(
            lambda params: loss(model.learning(params, key) if model else params), has_aux=True
        )(old)
        step = self.optimizers[name].step
        new, optimizer = step(old, state.optimizers[name], grads, minibatch.step, value)
        params = state.params | {name: model.after_step(old, new, key, *inputs) if model else new}
        state = state._replace(params=params, optimizers=state.optimizers | {name: optimizer})
        return state, value, more

    def fit_critics(
        self,
        state: ActorCriticsState,
        minibatch: Minibatch,
        next_action: jax.Array,
        bonus: Scalar = 0.0,
    ) -> tuple[ActorCriticsState, Metrics, jax.Array]:
        batch = minibatch.transitions._replace(next_action=next_action, next_bonus=bonus)
        detached, target = (partial(self.critics.apply, x["critics"]) for x in state[:2])

        def loss(critics: Tree) -> tuple[jax.Array, Tree]:
            online, key = partial(self.critics.apply, critics), minibatch.spare_keys()[1]
            params = {name: critics[name] for name in state.params["critics"]}
            learner = Learner(
                online, detached, target, params, state.loss_state, key, minibatch.step
            )
            return minibatch._replace(transitions=batch).loss(self.objective, learner)

        inputs = batch.obs, batch.action
        learned, _, (means, error) = self.gradient_step(state, "critics", loss, minibatch, *inputs)
        loss_state = self.objective.update_state(state.loss_state, collectives.mean(means))
        means["critic_loss"] = means.pop("loss")
        return learned._replace(loss_state=loss_state), means, error

    def move_targets(self, state: ActorCriticsState, minibatch: Minibatch) -> ActorCriticsState:
        def move(targets: dict[str, Tree]) -> Tree:
            followed = {name: state.params[name] for name in targets}
            return optax.incremental_update(followed, targets, self.settings.tau)

        targets = minibatch.every(self.settings.target_period, move, state.targets)
        return state._replace(targets=targets)


def make_actor_critics(
    config: Config[ActorCriticsSettings],
    env: Env,
    changes: Changes,
    critics: int,
    outputs_per_action: int = 1,
) -> ActorCritics:
    settings, spec, adam = config.agent, env.action_spec, optax.scale_by_adam()
    size = spec.n if isinstance(spec, DiscreteSpec) else len(spec.low)

    def penalised() -> list[optax.GradientTransformation]:
        return [optax.add_decayed_weights(settings.critic_weight_decay, kernels), adam]

    return ActorCritics(
        settings,
        size,
        make_actor(config, env, outputs_per_action * size),
        make_critics(config, env, critics, size),
        {
            "actor": make_optimizer(config, lambda: [adam]),
            "critics": make_optimizer(config, penalised, lambda: settings.critic_learning_rate),
        },
        changes.objective(critic_loss),
    )
