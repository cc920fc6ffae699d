"""Starting to learn again with what replay holds (D'Oro et al. 2023; Schwarzer et al. 2023)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, model_validator

from jaxrl.agents.common.off_policy import ReplaySettings
from jaxrl.agents.common.optimizers import progress
from jaxrl.agents.common.parts import AfterStep, LearnerState, Parts, map_copies
from jaxrl.core.fusion import seldom
from jaxrl.core.settings import Config
from jaxrl.core.types import Scalar, Tree
from jaxrl.core.values import AS_LIST, Count, Fraction, Size, Unrolled


class ResetSettings(ReplaySettings):
    resets: Annotated[tuple[Size, ...], AS_LIST, Field(max_length=1_000)] = ()
    """The steps at which the network is reset. The rate begins to fall only after the last."""
    reset_keep: Fraction = 0.5
    """The share of each convolution that a reset keeps. The other layers are drawn anew."""
    n_step: Unrolled = 10
    """Steps of rewards in a return at first, and after each reset."""
    final_n_step: Size = 3
    """Steps of rewards in a return after horizon_steps."""
    first_gamma: Annotated[Fraction, Field(lt=1)] = 0.97
    """The discount at first, and after each reset. It becomes gamma over horizon_steps."""
    horizon_steps: Count = 50_000
    """Steps over which the returns' length and the discount change."""

    @model_validator(mode="after")
    def _returns_shorten(self) -> Self:
        if self.final_n_step > self.n_step:
            raise ValueError("agent.final_n_step should be at most agent.n_step")
        return self

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | ({} if self.resets else {"agent.reset_keep": "agent.resets"})

    def first_annealed_step(self, total_steps: int) -> int:
        return max([0, *(step for step in self.resets if step < total_steps)])

    def returns_at(self, step: jax.Array) -> tuple[Scalar, jax.Array]:
        """Long and myopic, and then short and far-sighted. n and 1 - gamma change geometrically."""
        starts = np.array([0, *self.resets], np.float32)
        done = progress(step - jnp.where(starts <= step, starts, 0).max(), self.horizon_steps)
        gamma = 1 - (1 - self.first_gamma) ** (1 - done) * (1 - self.gamma) ** done
        return gamma, jnp.round(self.n_step ** (1 - done) * self.final_n_step**done)


def shrink_and_perturb(numbers: Sequence[int], keep: Scalar) -> AfterStep:
    """An `after_step` that resets the network after the gradient steps with these numbers.

    Convolutions keep that share of their weights, and take the rest from a new draw. The other
    layers and the optimiser start anew, and the target network becomes a copy.
    """

    def blend(old: Tree, new: Tree, in_convolution: bool = False) -> Tree:
        if isinstance(old, Mapping):
            convolution = jnp.ndim(old.get("kernel", 0)) == 4
            return {name: blend(x, new[name], convolution) for name, x in old.items()}
        # What has a number for each place in the image belongs with the convolutions.
        return keep * old + (1 - keep) * new if in_convolution or old.ndim == 3 else new

    def after_step(
        state: LearnerState, fresh: Callable[[], LearnerState], number: jax.Array
    ) -> LearnerState:
        def reset(state: LearnerState) -> LearnerState:
            new = fresh()
            params = new.params | {"params": blend(state.params["params"], new.params["params"])}
            return map_copies(lambda _: params, new)

        return seldom((number == np.array(numbers, np.uint32)).any(), reset, state)

    return after_step


def with_resets(config: Config[ResetSettings], parts: Parts) -> Parts:
    """Each comes just before the update that begins at its step, and none at the run's end."""
    settings = config.agent
    updates = (-(-step // config.steps_per_update) for step in settings.resets)
    numbers = [x * settings.gradient_steps - 1 for x in updates if x < config.num_updates]
    if not numbers:
        return parts
    return parts.stepping_first(shrink_and_perturb(numbers, settings.reset_keep))
