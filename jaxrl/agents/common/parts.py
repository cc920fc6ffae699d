"""The parts of an agent that a plug-in may replace, and what they are given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from jaxrl.core.types import Key, Metrics, Rollout, Tree
from jaxrl.networks import Outputs


class Learner(NamedTuple):
    """What a loss is given beside its batch: the networks, at one gradient step.

    Each network takes observations, and then any further inputs of its head, such as a critic's
    actions. What they give is listed under `make_agent`. With replay, one that has a memory is
    called on [T, B] steps as `online(obs, first=first, memory=memory)`, and gives its outputs and
    its next memory.
    """

    online: Callable[..., Any]  # The network that learns. The gradient goes through this.
    detached: Callable[..., Any]  # The same weights, with no gradient and no dropout.
    target: Callable[..., Any]  # The slow copy. In an agent without one, it is `detached`.
    params: Tree  # The weights of `online`, for a penalty on them.
    state: Tree  # The loss's own, as `make_agent` was told to keep it.
    key: Key  # New at each gradient step.
    step: jax.Array  # Of the run, in agent steps.


class LearnerState(NamedTuple):
    """What a gradient step changes."""

    params: Tree
    optimizer: optax.OptState
    loss_state: Tree = None
    target: Tree = None  # The slow copy, where there is one.
    average: Tree = None  # With `agent.average_decay`.


def map_copies(change: Callable[[Tree], Tree], state: LearnerState) -> LearnerState:
    """Changes each copy of the weights that the state has."""
    copies = {name: getattr(state, name) for name in ("params", "target", "average")}
    return state._replace(**{name: x and change(x) for name, x in copies.items()})


Loss = Callable[[Learner, Any], Metrics]
Transform = Callable[[Any, Key], Any]
ExtraLoss = Callable[[Outputs, Any], jax.Array]
Targets = Callable[[Tree, Rollout, Outputs], dict[str, jax.Array]]
AfterStep = Callable[[LearnerState, Callable[[], LearnerState], jax.Array], LearnerState]


class Parts(NamedTuple):
    """The arguments of `make_agent`. An algorithm fills in those that are None with its own."""

    loss: Any = None
    network: Any = None
    extra_loss: ExtraLoss | None = None
    loss_state: Tree = None
    update_loss_state: Callable[[Tree, Metrics], Tree] | None = None
    q_values: Any = None
    targets: Targets | None = None
    extras: Callable[[Any], Tree] | None = None
    sequence_length: int = 0
    transforms: tuple[Transform, ...] = ()
    after_step: tuple[AfterStep, ...] = ()
    by_plugin: bool = False  # Which may change the weights or the rollout after acting.
    keep_old_policy: bool = False  # Only a user's loss needs the old policy whole.
    separable: bool = True  # Each transition's loss is known to depend on that transition alone.

    def or_else(self, **own: Any) -> "Parts":
        return self._replace(**{name: getattr(self, name) or x for name, x in own.items()})

    def transforming_first(self, transform: Transform) -> "Parts":
        return self._replace(transforms=(transform, *self.transforms))

    def stepping_first(self, hook: AfterStep) -> "Parts":
        return self._replace(after_step=(hook, *self.after_step))

    def transform(self, batch: Any, key: Key) -> Any:
        for index, transform in enumerate(self.transforms):
            batch = transform(batch, jax.random.fold_in(key, index))
        return batch
