"""The program that holds a pool for `remote.py`. It imports nothing of jaxrl, to start quickly."""

import contextlib
import os
import re
import select
import shutil
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

SECONDS_TO_CLOSE = 5


def _failure(error: Exception) -> bytes:
    """A traceback cannot be pickled, so it travels as a note. Nor can every exception."""
    note = "In the environment's process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(note)
    return cloudpickle.dumps((None, error))


def serve(line: Connection) -> None:
    """The first message builds the pool, and each later one calls a method of it."""
    pool: Any = None
    with contextlib.suppress(EOFError, ConnectionError):  # The parent is done, or dead.
        while True:
            message = line.recv_bytes()
            try:
                call, arguments = cloudpickle.loads(message)
                if pool is None:
                    pool, result = call(*arguments), None
                else:
                    result = getattr(pool, call)(*arguments)
                reply = cloudpickle.dumps((result, None))
            except Exception as error:
                reply = _failure(error)
            line.send_bytes(reply)


def shared_files(pid: int) -> set[Path]:
    """The files in /dev/shm of each of ViZDoom's engines that the process talks to."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_text()
    except OSError:
        return set()
    engines = re.findall(r"/dev/shm/ViZDoom(?:SM|MQCtr|MQDoom)(\w+)", maps)
    return {Path(f"/dev/shm/ViZDoom{x}{id}") for id in engines for x in ("SM", "MQCtr", "MQDoom")}


def remove(scratch: str | None, files: set[Path]) -> None:
    """What a pool leaves if it does not close. Whichever process outlives the other does this."""
    for path in files:
        path.unlink(missing_ok=True)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


def _clean_up(scratch: str | None) -> None:
    remove(scratch, shared_files(os.getpid()))
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # This process's own group: whatever the pool left running.


def _outlast(line: Connection, scratch: str | None) -> None:
    """Once the parent has gone, a pool that hangs would keep this process for ever."""
    hang_up = select.poll()
    hang_up.register(line, select.POLLHUP)
    hang_up.poll()
    time.sleep(SECONDS_TO_CLOSE)
    _clean_up(scratch)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # A scheduler's are for the parent, which saves.
    line = Connection(int(sys.argv[1]))
    sys.path[:], scratch = line.recv()
    threading.Thread(target=_outlast, args=(line, scratch), daemon=True).start()
    try:
        os.chdir(scratch or ".")
        serve(line)
    finally:
        _clean_up(scratch)


if __name__ == "__main__":
    main()
