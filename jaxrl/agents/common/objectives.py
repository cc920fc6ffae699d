"""What an agent minimises, and the parts of a built-in agent that a plug-in may replace."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.errors import InputError
from jaxrl.core.types import Key, Metrics, Tree
from jaxrl.networks import Network, Outputs
from jaxrl.networks.model import BATCH_STATS


class Learner(NamedTuple):
    """What a loss is given beside its batch: the networks, at one gradient step.

    Each network takes observations, and an actor-critic's critics take actions too. What they
    give is listed under `make_agent`.
    """

    online: Callable[..., Any]  # The network that learns. The gradient goes through this.
    detached: Callable[..., Any]  # The same weights, with no gradient and no dropout.
    target: Callable[..., Any]  # The slow copy. In an agent without one, it is `detached`.
    params: Tree  # The weights of `online`, for a penalty on them.
    state: Tree  # The loss's own, as `make_agent` was told to keep it.
    key: Key  # New at each gradient step.
    step: jax.Array  # Of the run, in agent steps.


Loss = Callable[[Learner, Any], Metrics]
Transform = Callable[[Any, Key], Any]
ExtraLoss = Callable[[Outputs, Any], jax.Array]


class Objective(NamedTuple):
    loss: Loss
    transform: Transform
    initial_state: Tree
    update_state: Callable[[Tree, Metrics], Tree]
    separable: bool  # Each transition's loss is known to depend on that transition alone.

    def may_split(self, params: Tree) -> bool:
        """Whether a part of a minibatch gives its share of the whole one's gradient."""
        paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params))
        return self.separable and not any(BATCH_STATS in path for path in paths)

    def terms(self, learner: Learner, batch: Any, shape: tuple[int, ...]) -> Metrics:
        """The loss's terms. A mean that the loss took itself would weigh the batch wrongly."""
        terms = self.loss(learner, batch)
        if not isinstance(terms, Mapping) or "loss" not in terms:
            raise InputError('a loss should give a dict with "loss", and any more terms to log')
        for name, term in terms.items():
            if jnp.shape(term) != shape:
                raise InputError(
                    f"the loss's {name!r} should have a number for each transition, in shape "
                    f"{shape}, and has shape {jnp.shape(term)}; jaxrl takes the mean"
                )
        return dict(terms)


class Changes(NamedTuple):
    """The arguments of `make_agent`."""

    network: Network | None = None
    extra_loss: ExtraLoss | None = None
    loss: Loss | None = None
    loss_state: Tree = None
    update_loss_state: Callable[[Tree, Metrics], Tree] | None = None
    transform: Transform | None = None
    q_values: Callable[[jax.Array], jax.Array] | None = None
    by_plugin: bool = False  # Which may change the weights or the rollout after acting.
    # Only a user's loss needs the old policy whole, and format 1 has no room for it.
    keep_old_policy: bool = False
    separable: bool = True

    def objective(self, own_loss: Loss) -> Objective:
        return Objective(
            self.loss or own_loss,
            self.transform or (lambda batch, key: batch),
            self.loss_state,
            self.update_loss_state or (lambda state, means: state),
            self.separable,
        )

    def transforming_first(self, first: Callable[[Any], Any]) -> "Changes":
        then = self.transform or (lambda batch, key: batch)
        return self._replace(transform=lambda batch, key: then(first(batch), key))
