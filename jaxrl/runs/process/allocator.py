"""Has glibc reuse freed memory, where it would hand it back to the kernel.

On a CPU, XLA allocates an update's working memory at each call. Faulting those pages in again
takes a third of the time of a short update, such as DQN's.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
KEPT_BYTES = 64 * 2**20  # The size of a thread's heap.
USUAL_BYTES = 128 * 2**10


_keeping = False


def keep_freed_memory() -> None:
    """Holds for the whole process, so only training asks, and never over a user's tuning."""
    global _keeping
    tuned = any(
        name.startswith(("MALLOC_MMAP", "MALLOC_TRIM", "MALLOC_TOP")) for name in os.environ
    )
    if not tuned and platform.libc_ver()[0] == "glibc":
        # Before 2.35, glibc refuses so much.
        _keeping = bool(ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, KEPT_BYTES))
        _keep(KEPT_BYTES)


def _keep(limit: int) -> None:
    for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_TOP_PAD) if _keeping else ():
        ctypes.CDLL(None).mallopt(option, limit)


@contextmanager
def keeping_nothing() -> Iterator[None]:
    """For Orbax, whose many threads would each keep a full heap."""
    _keep(USUAL_BYTES)
    try:
        yield
    finally:
        _keep(KEPT_BYTES)
