"""How much of the machine's memory this process may use."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_memory() -> int:
    """The machine's memory, or the smaller share that a container, Slurm or systemd has set."""
    texts = [path.read_text().strip() for path in _limit_files() if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, texts))])


def _limit_files() -> Iterator[Path]:
    """A limit holds if it is on the process's own group, or on any group around that."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield CGROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUPS / "memory" / group / "memory.limit_in_bytes"
