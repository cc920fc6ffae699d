"""A step that is begun and ended apart, so that other work goes on while the emulators play."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxrl.core.types import TimeStep, Tree

Step = Callable[[Tree, jax.Array], tuple[Tree, TimeStep]]


@dataclass(frozen=True)
class SplitStep:
    """Whatever wraps it is a plain step again. XLA orders the calls by their data alone."""

    whole: Step
    # (state, actions) -> a step under way
    send: Callable[[Tree, jax.Array], Tree]
    # (a step under way) -> a zero that is not known before the step has begun
    begun: Callable[[Tree], jax.Array]
    # (a step under way, a number that must be known before this is waited for) -> as `whole`
    receive: Callable[[Tree, jax.Array], tuple[Tree, TimeStep]]
    # (state, actions, another state's step under way) -> `send` of the one, `receive` of the other
    swap: Callable[[Tree, jax.Array, Tree], tuple[Tree, tuple[Tree, TimeStep]]]

    def __call__(self, state: Tree, actions: jax.Array) -> tuple[Tree, TimeStep]:
        return self.whole(state, actions)


def split(step: Step) -> SplitStep:
    """A step that cannot run in the background is taken when its result is asked for."""
    if isinstance(step, SplitStep):
        return step
    return SplitStep(
        whole=step,
        send=lambda state, actions: (state, actions),
        begun=lambda sent: jnp.uint32(0),
        receive=lambda sent, after: step(*sent),
        swap=lambda state, actions, sent: ((state, actions), step(*sent)),
    )
