"""Refuses settings that cannot fit in memory, before anything is allocated."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr
from jax.stages import Compiled
from rich.filesize import decimal

from jaxrl.core.errors import InputError
from jaxrl.core.settings import RunSettings
from jaxrl.core.types import Tree
from jaxrl.envs import atari
from jaxrl.runs.devices.slow_operations import equations
from jaxrl.runs.process.limits import host_memory
from jaxrl.runs.storage.slices import without_rows
from jaxrl.training.loop import Loop

# Both are lower bounds, so that nothing which fits is refused.
ATARI_EMULATOR_BYTES = 500_000
ROW_BYTES = 32  # Reward, discount, action, value and the like.


def _size(tree: Tree) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(
        jax.ShapeDtypeStruct((), x.dtype).dtype.itemsize * math.prod(x.shape) for x in leaves
    )


def _device_limit() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def _larger_share() -> str:
    lifted = any(name.endswith("CLIENT_MEM_FRACTION") for name in os.environ)
    advice = ". JAX takes 75% of a GPU, and XLA_CLIENT_MEM_FRACTION=0.95 gives it more"
    return advice if _device_limit() and not lifted else ""


def check_fits(loop: Loop, copies: int = 1) -> None:
    """`copies` is the number of seeds, or of seeds times swept values, on one device."""
    config, envs = loop.config, loop.config.env.num_envs
    length = config.agent.rollout_length
    row = (1 + config.lag) * (_size(loop.env.observation_spec) + ROW_BYTES)
    sized = [key for key in config.flat() if key.endswith(("frame_size", "_sizes"))]
    on_device = {
        f"env.num_envs = {envs} x agent.rollout_length = {length}": envs * (length + 1) * row,
    }
    on_host = {}
    if isinstance(config.env, atari.Settings):
        on_host[f"env.num_envs = {envs}"] = envs * ATARI_EMULATOR_BYTES
    agent_state = jax.eval_shape(loop.agent.init, jax.random.key(0))
    networks = _size(without_rows(agent_state))
    on_device[f"the agent's state ({', '.join(['network.torso', *sized])})"] = networks
    if buffer_size := getattr(config.agent, "buffer_size", None):
        on_device[f"agent.buffer_size = {buffer_size}"] = _size(agent_state) - networks

    if limit := _device_limit():
        _check(on_device, copies, limit, "the device")
        on_device = {}
    _check(on_host | on_device, copies, host_memory(), "this machine")


def _check(needs: dict[str, int], copies: int, limit: int, owner: str) -> None:
    total = copies * sum(needs.values())
    if total > limit:
        seeds = f", for each of {copies} seeds" if copies > 1 else ""
        raise InputError(
            f"this run needs at least {decimal(total)} of memory and {owner} has {decimal(limit)}; "
            f"most of it is for {max(needs, key=needs.__getitem__)}{seeds}{_larger_share()}"
        )


def working_memory(program: Compiled) -> int:
    """The compiler's figure for its arguments, results and all between, on each device."""
    sizes: Any = program.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results)


def check_compiled(programs: Sequence[Compiled], config: RunSettings) -> None:
    """Unlike the checks before compiling, this counts the activations."""
    needed, limit = max(map(working_memory, programs)), _device_limit() or host_memory()
    if needed > limit:
        sizes = ("env.num_envs", "agent.rollout_length", "agent.batch_size", "agent.buffer_size")
        values = config.flat()
        remedy = f"lower {' or '.join(key for key in sizes if key in values)}"
        remedy += ", raise agent.num_minibatches" * ("agent.num_minibatches" in values)
        remedy += ", or train fewer seeds at once" * (len(config.seeds) > 1)
        raise InputError(
            f"the compiled update needs {decimal(needed)} of memory, and there are "
            f"{decimal(limit)}; {remedy}{_larger_share()}"
        )


def check_largest_array(program: Jaxpr, config: RunSettings) -> None:
    """Refuses a traced program with an array that alone would not fit, and names its keys."""
    largest = max(_arrays(program), key=_size)
    limit = _device_limit() or host_memory()
    if _size(largest) > limit:
        counts = {k: x for k, x in config.flat().items() if type(x) is int and "." in k and x > 1}
        keys = [k for k, x in counts.items() if any(size % x == 0 for size in largest.shape)]
        cause = max(keys, key=counts.__getitem__, default=None)
        raise InputError(
            f"this run needs an array of {decimal(_size(largest))}, and there are {decimal(limit)} "
            f"of memory{f'; see {cause} = {counts[cause]}' if cause else ''}"
        )


def _arrays(program: Jaxpr) -> Iterator[Any]:
    for equation in equations(program):
        yield from (x.aval for x in equation.outvars if hasattr(x.aval, "shape"))
