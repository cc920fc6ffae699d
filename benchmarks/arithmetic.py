"""The time that a run's emulators and matrix products alone would take."""

import math
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.runs.loading import open_loop


def _flops(program: Any, gradient_steps: int) -> int:
    """The only loop of unknown length that holds products is replay's, over its gradient steps."""
    total = 0
    for equation in program.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            left, (axes, _) = equation.invars[0].aval.shape, options["dimension_numbers"][0]
            total += 2 * equation.outvars[0].aval.size * math.prod(left[axis] for axis in axes)
        inner = [_flops(x, gradient_steps) for x in jaxprs_in_params(options)]
        times = {"scan": options.get("length"), "while": gradient_steps}.get(name, 1)
        total += times * (max(inner) if name == "cond" else sum(inner))
    return total


def flops_per_step(config: Any) -> float:
    """Of the products that an update's results depend on."""
    loop = open_loop(config)
    program = jax.make_jaxpr(loop.update)(jax.eval_shape(loop.init, jax.random.key(0))).jaxpr
    needed, _ = dce_jaxpr(program, [True] * len(program.outvars))
    return _flops(needed, getattr(config.agent, "gradient_steps", 1)) / config.steps_per_update


def least_seconds_per_step(config: Any, limits: dict[str, float]) -> float:
    """Other emulators than Atari's count as free."""
    emulating = 1 / limits["emulator_steps_per_second"] if hasattr(config.env, "protocol") else 0
    return emulating + flops_per_step(config) / (1e9 * limits["matmul_gigaflops"])
