"""Finds what XLA's deterministic mode makes very slow on a GPU."""

import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from jaxrl.core.settings import RunSettings

SERIAL = "serial scatter"
REMEDIES = {
    "conv_general_dilated": "an ordinary convolution; a matrix product over patches is fast",
    "select_and_scatter_add": "the gradient of pooling; a maximum of strided slices is fast",
    SERIAL: "a scatter, as in the gradient of indexing or nn.Embed; a one-hot product is fast",
}


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


def _is_serial_scatter(equation: JaxprEqn) -> bool:
    """XLA loops over the indices unless the order of the writes cannot matter."""
    name = equation.primitive.name
    if not name.startswith("scatter") or name in ("scatter-min", "scatter-max"):
        return False
    whole_numbers = jnp.issubdtype(equation.invars[0].aval.dtype, jnp.integer)  # type: ignore[attr-defined]
    return not (equation.params["unique_indices"] or (name == "scatter-add" and whole_numbers))


def slow_operations(program: Jaxpr) -> list[str]:
    names = {SERIAL if _is_serial_scatter(x) else x.primitive.name for x in equations(program)}
    return sorted(names & REMEDIES.keys())


def warn_of_slow_operations(program: Jaxpr, config: RunSettings) -> None:
    if config.deterministic and jax.default_backend() == "gpu":
        for name in slow_operations(program):
            warnings.warn(
                f"with deterministic = true, a GPU is very slow at {REMEDIES[name]}. "
                "Or set deterministic=false, if the run need not repeat",
                stacklevel=2,
            )
