"""Several processes as one run. All take the same steps, and the first writes the folder."""

import io
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxrl.core.errors import InputError
from jaxrl.runs.storage.arrays import Arrays

HEARTBEAT_SECONDS = 30
SLURM_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_NODELIST",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
)


def connect(coordinator: str | None, count: int | None, index: int | None, slurm: bool) -> None:
    """Waits for the other processes, if these flags of the command line name any."""
    flags = {"--coordinator": coordinator, "--num-processes": count, "--process-id": index}
    given = [name for name, value in flags.items() if value is not None]
    if slurm:
        if given:
            raise InputError(f"--slurm takes the place of {given[0]}; give one or the other")
        if unset := [name for name in SLURM_VARIABLES if name not in os.environ]:
            raise InputError(f"--slurm needs {unset[0]}, which srun sets for each of its tasks")
        # Under --gpus-per-task a task sees only its own GPU, and JAX would ask for SLURM_LOCALID.
        only_its_own = re.fullmatch(r"[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        _initialize(
            cluster_detection_method="slurm", local_device_ids=[0] if only_its_own else None
        )
    elif given:
        if coordinator is None or count is None or index is None:
            raise InputError(f"{given[0]} needs all of {', '.join(flags)}")
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator {coordinator} should be HOST:PORT")
        if not 0 <= index < count:
            raise InputError(f"--process-id {index} should be from 0 to {count - 1}")
        on_loopback = host in ("localhost", "127.0.0.1", "[::1]")
        _initialize(
            coordinator_address=coordinator,
            num_processes=count,
            process_id=index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator if on_loopback else None,
        )


def _initialize(**options: Any) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(**options, heartbeat_timeout_seconds=HEARTBEAT_SECONDS)


def connected() -> bool:
    return jax.distributed.is_initialized()


def several() -> bool:
    return connected() and jax.process_count() > 1


def leads() -> bool:
    return not several() or jax.process_index() == 0


def largest(*numbers: int) -> list[int]:
    """Of each number, over the hosts."""
    return process_allgather(np.array(numbers)).max(0).tolist() if several() else list(numbers)


def wait() -> None:
    largest(0)


def everyones(arrays: Arrays) -> list[Arrays]:
    """Each host's arrays, which may differ in name and shape."""
    if not several():
        return [arrays]
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    own = np.frombuffer(file.getvalue(), np.uint8)
    sizes = process_allgather(np.array(len(own)))
    rows = process_allgather(np.pad(own, (0, sizes.max() - len(own))))
    return [dict(np.load(io.BytesIO(row[:size]))) for row, size in zip(rows, sizes, strict=True)]


def check_agreed(facts: Mapping[str, Any], advice: str) -> None:
    parts = everyones({"facts": np.array(json.dumps(facts))})
    first, *others = (json.loads(part["facts"].item()) for part in parts)
    for index, other in enumerate(others, start=1):
        for key in sorted(first.keys() | other.keys()):
            if first.get(key) != other.get(key):
                raise InputError(
                    f"{key} is {first.get(key)} for process 0 and {other.get(key)} for process "
                    f"{index}; {advice}"
                )
