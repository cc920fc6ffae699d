"""Checks of the actions that an environment is given."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import ActionSpec, DiscreteSpec, one_action


def checked_actions(actions: jax.Array, axes: tuple[int, ...], spec: ActionSpec) -> jax.Array:
    """Checks what is known while tracing: the shape and the type."""
    actions, shape = jnp.asarray(actions), (*axes, *one_action(spec).shape)
    if actions.shape != shape:
        raise InputError(f"actions should have shape {shape}, not {actions.shape}")
    if isinstance(spec, DiscreteSpec) and not jnp.issubdtype(actions.dtype, jnp.integer):
        raise InputError(f"discrete actions should be integers, not {actions.dtype}")
    return actions


def within_bounds(actions: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """envpool checks nothing, and reads past the end of its table for a wrong action."""
    if not isinstance(spec, DiscreteSpec):
        # Box2D aborts on NaN. Weights that give one are reported by the loop that trains them.
        return np.fmin(np.fmax(actions, spec.low), spec.high)
    wrong = actions[(actions < 0) | (actions >= spec.n)]
    if wrong.size:
        raise InputError(f"action {wrong[0]} is out of range: actions are 0 to {spec.n - 1}")
    return actions
