"""The time that a run's emulators and matrix products alone would take."""

import math
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.runs.loading import open_loop


def _flops(program: Any, loops: tuple[int, ...]) -> int:
    """`loops` has the lengths of the `while` loops that hold products, from the outside in."""
    total = 0
    for equation in program.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            left, (axes, _) = equation.invars[0].aval.shape, options["dimension_numbers"][0]
            total += 2 * equation.outvars[0].aval.size * math.prod(left[axis] for axis in axes)
        within = loops[1:] if name == "while" else loops
        inner = [_flops(x, within) for x in jaxprs_in_params(options)]
        times = {"scan": options.get("length"), "while": math.prod(loops[:1])}.get(name, 1)
        total += times * (max(inner) if name == "cond" else sum(inner))
    return total


def flops_per_step(config: Any) -> float:
    """Of the products that an update's results depend on."""
    loop = open_loop(config)
    program = jax.make_jaxpr(loop.update)(jax.eval_shape(loop.init, jax.random.key(0))).jaxpr
    needed, _ = dce_jaxpr(program, [True] * len(program.outvars))
    # An update keeps playing and learning apart in loops of one turn. Replay's is inside those.
    return _flops(needed, (1, getattr(config.agent, "gradient_steps", 1))) / config.steps_per_update


def least_seconds_per_step(config: Any, limits: dict[str, float]) -> float:
    """Other emulators than Atari's count as free."""
    emulating = 1 / limits["emulator_steps_per_second"] if hasattr(config.env, "protocol") else 0
    return emulating + flops_per_step(config) / (1e9 * limits["matmul_gigaflops"])
