"""Several processes as one run. All take the same steps, and the first writes the folder."""

import io
import json
import os
import re
import socket
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxrl.core.errors import InputError
from jaxrl.runs.process.gpus import installed_gpus, visible_gpus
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
        gpus = visible_gpus()
        own = _own_gpus(gpus, count, index) if _is_loopback(host) else None
        _initialize(
            coordinator_address=coordinator,
            num_processes=count,
            process_id=index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
            local_device_ids=own,
        )
        if gpus:
            _check_gpus_apart(gpus)


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "[::1]") or host.startswith("127.")


def _own_gpus(gpus: list[str], count: int, index: int) -> list[int] | None:
    """On loopback all the processes share this host, so each takes its part of the GPUs."""
    chosen = "JAX_LOCAL_DEVICE_IDS" in os.environ or len(gpus) < len(installed_gpus())
    if chosen or not gpus or len(gpus) % count:
        return None
    return np.arange(len(gpus)).reshape(count, -1)[index].tolist()


def _check_gpus_apart(gpus: list[str]) -> None:
    own = [gpus[x.local_hardware_id] for x in jax.local_devices() if x.platform == "gpu"]
    parts = everyones({"gpus": np.array([f"{x} of {socket.gethostname()}" for x in own], str)})
    for gpu, users in Counter(x for part in parts for x in part["gpus"].tolist()).items():
        if users > 1:
            raise InputError(
                f"{users} processes would use the GPU {gpu}; give each its own with "
                "CUDA_VISIBLE_DEVICES, or start one process on each host"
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
