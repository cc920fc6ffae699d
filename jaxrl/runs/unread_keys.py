"""Refuses a key of the built-in optimiser that is set where the user's code never reads it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Hooks
from jaxrl.core.settings import Config, Settings
from jaxrl.training.loop import Loop

OPTIMIZER_KEYS = {
    "adam_epsilon",
    "anneal_learning_rate",
    "anneal_schedule",
    "anneal_to",
    "critic_learning_rate",
    "critic_weight_decay",
    "learning_rate",
    "rmsprop_epsilon",
    "temperature_learning_rate",
    "warmup_steps",
    "weight_decay",
}


def check_read(config: Config, hooks: Sequence[Hooks], keys: Iterable[str]) -> None:
    unread = {key.removeprefix("agent.") for key in keys} & OPTIMIZER_KEYS
    own_code = config.factories.optimizer or config.factories.agent
    if not unread or not (own_code or registry.selected(config, "agent").plugin):
        return
    with _crossing_off(config.agent, unread):
        loop = Loop(config, hooks)
        if unread:  # A schedule may read its keys only once it is called.
            jax.eval_shape(lambda key: loop.update(loop.init(key)), jax.random.key(0))
    if unread:
        raise InputError(
            f"agent.{min(unread)} does nothing here: your own optimizer or agent takes the place "
            "of the built-in one, and does not read that key from the config that it is given"
        )


@contextmanager
def _crossing_off(settings: Settings, names: set[str]) -> Iterator[None]:
    """It watches the object itself, which the user's function may also reach by another way."""
    usual = type(settings)

    def read(self: Settings, name: str) -> Any:
        names.discard(name)
        return object.__getattribute__(self, name)

    object.__setattr__(
        settings, "__class__", type(usual.__name__, (usual,), {"__getattribute__": read})
    )
    try:
        yield
    finally:
        object.__setattr__(settings, "__class__", usual)
