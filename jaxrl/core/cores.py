"""How much of the machine this process has."""

import os
import sys


def cores() -> int:
    """Those that it was given, as by taskset or a cluster's scheduler."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
