"""Control flow and fusion, where a CPU and a GPU want opposite things.

On a CPU a branch or a loop costs nothing, and is the only thing that XLA will not fuse across. A
GPU stops to ask the host about each, and XLA keeps to an `optimization_barrier` there.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxrl.core.types import Tree


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def either(which: jax.Array, yes: Callable[[], Tree], no: Callable[[], Tree]) -> Tree:
    """`lax.cond`, for branches that are cheaper on a GPU to take both than to choose between."""
    if on_cpu():
        return lax.cond(which, yes, no)
    return jax.tree.map(lambda x, y: jnp.where(which, x, y), yes(), no())


def unfused(function: Callable[..., Tree], *inputs: Tree) -> Tree:
    """For a call that fusing would make slower on a CPU."""
    if not on_cpu():
        return function(*inputs)
    blank = jax.eval_shape(function, *inputs)
    always = lax.optimization_barrier(jnp.bool_(True))
    return lax.cond(always, function, lambda *_: jax.tree.map(jnp.zeros_like, blank), *inputs)


def compiled_alone(
    body: Callable[[Tree], tuple[Tree, Tree]], carry: Tree, wanted: jax.Array | bool = True
) -> tuple[Tree, Tree]:
    """`body(carry)`, rounded the same way whatever code surrounds it; unwanted, it gives zeros.

    XLA fuses arithmetic with its neighbours, and fusing changes rounding.
    """
    if wanted is True and not on_cpu():
        return lax.optimization_barrier(body(lax.optimization_barrier(carry)))
    traced_once = jax.jit(body, inline=True)
    blank = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(carry)[1])
    one = lax.optimization_barrier(jnp.int32(wanted))
    return lax.fori_loop(0, one, lambda _, pair: traced_once(pair[0]), (carry, blank))


@jax.custom_batching.custom_vmap
def anywhere(flag: jax.Array) -> jax.Array:
    """Under vmap, whether it holds for any. Emulators that were reset together step together."""
    return flag


anywhere.def_vmap(lambda size, batched, flags: (anywhere(flags.any()), False))


def seldom(due: jax.Array, change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """A costly change of a large state.

    A `cond` alone would copy the state when it is not due. From a loop alone, XLA would lift
    whatever does not depend on the state, and compute it every time.
    """

    def once(index: jax.Array, state: Tree) -> Tree:
        return lax.cond(index == 0, change, lambda same: same, state)

    return lax.fori_loop(0, due.astype(jnp.int32), once, state)
