"""Refuses settings that cannot fit in memory, before anything is allocated."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.extend.core import Jaxpr, subjaxprs
from rich.filesize import decimal

from jaxrl.core.errors import InputError
from jaxrl.core.settings import RunSettings
from jaxrl.core.types import Tree
from jaxrl.envs import atari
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


def host_memory() -> int:
    """The machine's memory, or a container's smaller share of it."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.exists() and (text := path.read_text().strip()).isdecimal():
            limits.append(int(text))
    return min(limits)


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

    if device_limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        _check(on_device, copies, device_limit, "the device")
        on_device = {}
    _check(on_host | on_device, copies, host_memory(), "this machine")


def _check(needs: dict[str, int], copies: int, limit: int, owner: str) -> None:
    total = copies * sum(needs.values())
    if total > limit:
        seeds = f", for each of {copies} seeds" if copies > 1 else ""
        raise InputError(
            f"this run needs at least {decimal(total)} of memory and {owner} has {decimal(limit)}; "
            f"most of it is for {max(needs, key=needs.__getitem__)}{seeds}"
        )


def check_largest_array(program: Jaxpr, config: RunSettings) -> None:
    """Refuses a traced program with an array that alone would not fit, and names its keys."""
    largest = max(_arrays(program), key=_size)
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host_memory()
    if _size(largest) > limit:
        counts = {k: x for k, x in config.flat().items() if type(x) is int and "." in k and x > 1}
        keys = [k for k, x in counts.items() if any(size % x == 0 for size in largest.shape)]
        cause = max(keys, key=counts.__getitem__, default=None)
        raise InputError(
            f"this run needs an array of {decimal(_size(largest))}, and there are {decimal(limit)} "
            f"of memory{f'; see {cause} = {counts[cause]}' if cause else ''}"
        )


def _arrays(program: Jaxpr) -> Iterator[Any]:
    for equation in program.eqns:
        yield from (x.aval for x in equation.outvars if hasattr(x.aval, "shape"))
    for inner in subjaxprs(program):
        yield from _arrays(inner)
