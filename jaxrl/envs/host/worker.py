"""The program that holds a pool for `remote.py`. It imports nothing of jaxrl, to start quickly."""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle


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


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler's is for the parent, which saves.
    line = Connection(int(sys.argv[1]))
    sys.path[:], in_scratch = line.recv()
    scratch = tempfile.mkdtemp(prefix="jaxrl-") if in_scratch else None
    try:
        os.chdir(scratch or ".")
        serve(line)
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        sys.stdout.flush()
        os.killpg(0, signal.SIGKILL)  # This process's own group: whatever the pool left running.


if __name__ == "__main__":
    main()
