"""Keeps XLA from fusing operations where, on a CPU, that makes them slower."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Tree


def unfused(function: Callable[..., Tree], *inputs: Tree) -> Tree:
    """The call, in a branch that XLA cannot see is always taken, and so cannot fuse with.

    On a CPU, XLA fuses across an `optimization_barrier`.
    """
    if jax.default_backend() != "cpu":  # A GPU would stop to ask the host which branch it is.
        return function(*inputs)
    blank = jax.eval_shape(function, *inputs)
    always = lax.optimization_barrier(jnp.bool_(True))
    return lax.cond(always, function, lambda *_: jax.tree.map(jnp.zeros_like, blank), *inputs)
