"""Layers' outputs, recorded in acting, which a gradient at the same weights need not redo."""

import flax.linen as nn
import jax

from jaxrl.core.types import Tree

RECORDS = "records"  # The flax collection, which params may hold for the same observations.


def recorded(module: nn.Module, name: str, output: jax.Array) -> jax.Array:
    """Writes the output down, or takes its value from a record, if the caller asks for either."""
    if module.has_variable(RECORDS, name):
        return _known(output, module.get_variable(RECORDS, name))
    if module.is_mutable_collection(RECORDS) and not module.is_initializing():
        module.put_variable(RECORDS, name, output)
    return output


def with_records(params: Tree, records: Tree) -> Tree:
    """Takes the records of T steps of B environments, if there are any."""
    if not records:
        return params
    return params | {RECORDS: jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), records)}


@jax.custom_jvp
def _known(output: jax.Array, record: jax.Array) -> jax.Array:
    """Has the output's gradient and never reads its value, so XLA leaves out the work for that."""
    return record


_known.defjvp(lambda values, tangents: (values[1], tangents[0]))
