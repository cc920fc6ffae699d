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


def keep_freed_memory(limit: int = KEPT_BYTES) -> None:
    """Holds for the whole process, and so gives way to a user who has tuned malloc."""
    tuned = any(
        name.startswith(("MALLOC_MMAP", "MALLOC_TRIM", "MALLOC_TOP")) for name in os.environ
    )
    if tuned or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(M_MMAP_THRESHOLD, KEPT_BYTES):  # Before 2.35, glibc refuses so much.
        for option in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_TOP_PAD):
            mallopt(option, limit)


@contextmanager
def keeping_nothing() -> Iterator[None]:
    """For Orbax, whose many threads would each keep a full heap."""
    keep_freed_memory(USUAL_BYTES)
    try:
        yield
    finally:
        keep_freed_memory()
