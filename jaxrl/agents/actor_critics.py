"""What DDPG, TD3 and SAC share: an actor, critics of its actions, and slow copies of them."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.descent import make_descent
from jaxrl.agents.off_policy import Lesson, ReplaySettings
from jaxrl.networks.control import make_actor, make_critics
from jaxrl.settings import Config, NonNegative, OptionalNonNegative
from jaxrl.types import DiscreteSpec, Env, Key, Metrics, Tree


class ActorCriticsSettings(ReplaySettings):
    learning_rate: NonNegative = 3e-4
    critic_learning_rate: OptionalNonNegative = None
    critic_weight_decay: NonNegative = 0.0


class State(NamedTuple):
    """Each is a dict by the part's name, such as "actor" and "critics"."""

    params: dict[str, Tree]
    targets: dict[str, Tree]
    optimizers: dict[str, optax.OptState]


class ActorCritics:
    def __init__(self, config: Config, env: Env, critics: int, outputs_per_action: int = 1) -> None:
        self.settings = settings = cast(ActorCriticsSettings, config.agent)
        spec = env.action_spec
        self.action_size = spec.n if isinstance(spec, DiscreteSpec) else len(spec.low)
        self.actor = make_actor(config, env, outputs_per_action * self.action_size)
        self.critics = make_critics(config, env, critics, self.action_size)
        adam = optax.scale_by_adam()
        decay = optax.add_decayed_weights(settings.critic_weight_decay, _is_kernel)
        self._critics_descent = make_descent(
            config, decay, adam, rate=settings.critic_learning_rate
        )
        self._descent = make_descent(config, adam)

    def init(
        self, key: Key, targets: tuple[str, ...] = ("actor", "critics"), **more: Tree
    ) -> State:
        actor_key, critics_key = jax.random.split(key)
        params = more | {"actor": self.actor.init(actor_key)}
        optimizers = {name: self._descent.init(part) for name, part in params.items()}
        params["critics"] = self.critics.init(critics_key)
        optimizers["critics"] = self._critics_descent.init(params["critics"])
        return State(params, {name: params[name] for name in targets}, optimizers)

    def policy(self, state: State) -> Tree:
        return state.params["actor"]

    def observe(self, state: State, obs: Tree, valid: jax.Array) -> State:
        def all_observe(parts: dict[str, Tree]) -> dict[str, Tree]:
            models = parts.keys() & {"actor", "critics"}
            return parts | {name: self.actor.observe(parts[name], obs, valid) for name in models}

        return State(all_observe(state.params), all_observe(state.targets), state.optimizers)

    def descend(
        self, state: State, name: str, loss: Callable[[Tree], Tree], lesson: Lesson
    ) -> tuple[State, jax.Array, Tree]:
        """A step for one part, on a function that gives a loss and anything else."""
        descent = self._critics_descent if name == "critics" else self._descent
        (value, more), grads = jax.value_and_grad(loss, has_aux=True)(state.params[name])
        part, optimizer = descent.apply(
            state.params[name], state.optimizers[name], grads, lesson.step
        )
        params, optimizers = state.params | {name: part}, state.optimizers | {name: optimizer}
        return State(params, state.targets, optimizers), value, more

    def fit_critics(
        self, state: State, lesson: Lesson, next_action: jax.Array, bonus: jax.Array | float = 0
    ) -> tuple[State, Metrics, jax.Array]:
        """Moves every critic towards the lowest of their targets' values, plus a bonus."""
        batch = lesson.batch
        next_q = self.critics.apply(state.targets["critics"], batch.next_obs, next_action)
        target = batch.reward + batch.discount * (next_q.min(0) + bonus)

        def loss(critics: Tree) -> tuple[jax.Array, jax.Array]:
            q = self.critics.apply(critics, batch.obs, batch.action)
            return (lesson.weight * (q - target) ** 2).mean(), q

        state, critic_loss, q = self.descend(state, "critics", loss, lesson)
        return state, {"critic_loss": critic_loss, "q": q.mean()}, jnp.abs(q - target).mean(0)

    def move_targets(self, state: State, lesson: Lesson) -> State:
        def move(targets: dict[str, Tree]) -> Tree:
            followed = {name: state.params[name] for name in targets}
            return optax.incremental_update(followed, targets, self.settings.tau)

        targets = lesson.every(self.settings.target_period, move, state.targets)
        return state._replace(targets=targets)


def _is_kernel(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: getattr(path[-1], "key", "") == "kernel", params)
