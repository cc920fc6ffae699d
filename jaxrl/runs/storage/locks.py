"""One writer to a folder at a time, also on a file system that has no locks."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxrl.core.errors import InputError

LOCK = ".lock"
SECONDS_BETWEEN_BEATS, SECONDS_TO_BE_DEAD = 1, 8


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel holds the lock, so it ends with its process however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    with file, contextlib.ExitStack() as held:
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        except (OSError, ImportError):  # As on Windows, and some mounts of Lustre and NFS.
            held.enter_context(_heartbeat(folder / LOCK))
        yield


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is in use: another process is writing to it")


@contextlib.contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    """The holder keeps changing the file, so that any host can tell it from a dead one."""
    last, deadline = path.read_bytes(), time.monotonic() + SECONDS_TO_BE_DEAD
    while last and time.monotonic() < deadline:
        time.sleep(SECONDS_BETWEEN_BEATS / 4)
        if (now := path.read_bytes()) and now != last:
            raise _in_use(path.parent)
        last = now

    def beat() -> None:
        with contextlib.suppress(OSError), path.open("r+b") as file:  # It is never seen empty.
            file.write(uuid.uuid4().hex.encode())

    def keep_beating() -> None:
        while not done.wait(SECONDS_BETWEEN_BEATS):
            beat()

    done, heart = threading.Event(), threading.Thread(target=keep_beating, daemon=True)
    beat()
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with contextlib.suppress(OSError):
            os.truncate(path, 0)
