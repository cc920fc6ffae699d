"""Optimisers, and learning rates that change over a run."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from pydantic import model_validator

from jaxrl.core import collectives
from jaxrl.core.errors import InputError
from jaxrl.core.settings import AgentSettings, Config
from jaxrl.core.types import Metrics, Scalar, Tree
from jaxrl.core.values import Fraction, Index, NonNegative, OptionalPositive

Schedule = Callable[[jax.Array], jax.Array]  # From the run's step to a learning rate.
Curve = Literal["linear", "cosine", "exponential"]


class OptimizerSettings(AgentSettings):
    anneal_learning_rate: bool = True
    """Whether the rate falls over the run."""
    anneal_schedule: Curve = "linear"
    """How the rate falls."""
    anneal_to: Fraction = 0.0
    """The share of the rate that is left at total_steps."""
    warmup_steps: Index = 0
    """The rate rises linearly over the first so many steps of learning."""
    weight_decay: NonNegative = 0.0
    """Decoupled decay, as in AdamW, of the layers' kernels and not their biases."""
    max_grad_norm: OptionalPositive = None
    """Each network's gradient is clipped to this norm."""

    @model_validator(mode="after")
    def _falls_to_something(self) -> Self:
        if self.anneal_schedule == "exponential" and not self.anneal_to:
            raise ValueError("agent.anneal_schedule = exponential needs an agent.anneal_to above 0")
        return self

    def unused_keys(self) -> dict[str, str]:
        keys = () if self.anneal_learning_rate else ("agent.anneal_schedule", "agent.anneal_to")
        return super().unused_keys() | dict.fromkeys(keys, "agent.anneal_learning_rate")

    @property
    def first_learning_step(self) -> int:
        return 0

    def first_annealed_step(self, total_steps: int) -> int:
        return 0


class Optimizer(NamedTuple):
    """With a schedule, the transformation gives a direction. Without, it gives the whole change."""

    transformation: optax.GradientTransformation
    schedule: Schedule | None

    def init(self, params: Tree) -> optax.OptState:
        return self.transformation.init(params)

    def step(
        self, params: Tree, state: optax.OptState, grads: Tree, step: jax.Array, loss: Scalar = 0.0
    ) -> tuple[Tree, optax.OptState]:
        """Takes this device's gradient, and steps along the mean of all the agent's devices'."""
        update = optax.with_extra_args_support(self.transformation).update
        changes, state = update(
            collectives.mean(grads), state, params, value=collectives.mean(loss)
        )
        if self.schedule is None:
            return optax.apply_updates(params, changes), state
        rate = self.schedule(step)
        return jax.tree.map(lambda p, direction: p - rate * direction, params, changes), state

    def metrics(self, step: jax.Array) -> Metrics:
        return {"learning_rate": self.schedule(step)} if self.schedule else {}


def progress(step: jax.Array, steps: int) -> jax.Array:
    """Rises from 0 to 1 over that many steps."""
    return jnp.minimum(step / float(steps), 1)


def annealed(
    rate: Scalar, steps: int | None, curve: Curve = "linear", to: Scalar = 0.0
) -> Schedule:
    """Falls to a share `to` of the rate over that many steps. Without them, it is constant."""

    def schedule(step: jax.Array) -> jax.Array:
        peak = jnp.asarray(rate, jnp.float32)
        if steps is None:
            return peak
        done = progress(step, steps)
        if curve == "exponential":
            return peak * to**done
        fallen = (1 - jnp.cos(jnp.pi * done)) / 2 if curve == "cosine" else done
        return peak * (1 - (1 - to) * fallen)

    return schedule


def is_zero(setting: Scalar) -> bool:
    """A swept setting is traced, and may be anything."""
    return not isinstance(setting, jax.core.Tracer) and bool(setting == 0)


def kernels(params: Tree) -> Tree:
    """A mask for weight decay."""

    def is_kernel(path: Tree, leaf: jax.Array) -> bool:
        return path[-1:] == (jax.tree_util.DictKey("kernel"),)

    return jax.tree.map_with_path(is_kernel, params)


def make_optimizer(
    config: Config[OptimizerSettings],
    direction: Callable[[], Sequence[optax.GradientTransformation]],
    rate: Callable[[], Scalar | None] = lambda: None,
) -> Optimizer:
    """The agent's own direction at its scheduled rate, or else the user's optimiser.

    The agent's parts are functions, so that beside the user's optimiser no key of theirs is read.
    """
    settings, limit = config.agent, config.agent.max_grad_norm
    clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
    if config.factories.optimizer:
        return Optimizer(optax.chain(clip, _users_optimizer(config)), None)
    transformations = [clip, *direction()]
    if not is_zero(settings.weight_decay):
        transformations.append(optax.add_decayed_weights(settings.weight_decay, kernels))
    schedule = _schedule(config, settings.learning_rate if (own := rate()) is None else own)
    return Optimizer(optax.chain(*transformations), schedule)


def _users_optimizer(config: Config) -> optax.GradientTransformation:
    factory = config.factories.optimizer
    if not (
        callable(factory) and isinstance(made := factory(config), optax.GradientTransformation)
    ):
        raise InputError(
            "optimizer= should be a function from the config to an optax optimiser, "
            "such as lambda config: optax.adamw(1e-3)"
        )
    return made


def _schedule(config: Config[OptimizerSettings], rate: Scalar) -> Schedule:
    settings = config.agent
    begins = settings.first_annealed_step(config.total_steps)
    steps = config.total_steps - begins if settings.anneal_learning_rate else None
    curve = annealed(rate, steps, settings.anneal_schedule, settings.anneal_to)

    def falling(step: jax.Array) -> jax.Array:
        return curve(jnp.maximum(step - float(begins), 0))

    if not settings.warmup_steps:
        return falling
    # An update is given the step at which its rollout began, and the first should learn too.
    start = float(settings.first_learning_step - config.steps_per_update)
    return lambda step: falling(step) * progress(step - start, settings.warmup_steps).clip(0)
