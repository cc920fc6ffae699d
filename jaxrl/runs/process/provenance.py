"""What a run was made with, and on."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxrl.core.cores import cores

PACKAGES = ("jaxrl", "jax", "jaxlib", "flax", "optax", "envpool", "orbax-checkpoint", "numpy")


def machine() -> dict[str, Any]:
    """Everything outside the settings that can change a run's bits."""
    return {
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES},
        "device": jax.devices()[0].device_kind,
        "processor": processor(),
        "cores": cores(),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "git_commit": _git_commit(),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def _git_commit() -> str | None:
    """Of jaxrl's checkout if it runs from one, or else of the user's project."""
    root = Path(__file__).parents[3]
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        folder = root if (root / ".git").exists() else None
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except OSError:
        return None
    return result.stdout.strip() or None
