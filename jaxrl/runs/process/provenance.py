"""What a run was made with, and on."""

import hashlib
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxrl.core import registry
from jaxrl.core.cores import cores
from jaxrl.core.settings import RunSettings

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


def source_digests(config: RunSettings) -> dict[str, str]:
    """Of the user's modules that have the run's factories, whatever their line ends."""
    factories = [registry.factory(config, kind) for kind in registry.kinds(config)]
    digests = {}
    for factory in filter(None, [*factories, config.factories.optimizer]):
        name = getattr(factory, "func", factory).__module__
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name.partition(".")[0] != "jaxrl" and Path(path).is_file():
            digests[name] = hashlib.sha256(
                b"\n".join(Path(path).read_bytes().splitlines())
            ).hexdigest()
    return digests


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
