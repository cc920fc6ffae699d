"""Pools in other processes, which a terminal's Ctrl-C does not reach, and which end with this."""

import contextlib
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import psutil

from jaxrl.core.errors import RunError
from jaxrl.envs.host import worker
from jaxrl.envs.host.emulators import in_slot_order

SECONDS_TO_END = 20  # The worker gives up on its pool before that, and cleans up after it.


class Remote:
    """Its pool needs `step(actions, slots)` and `render(slots)`, as envpool's have.

    A pool with an `engine` starts processes of that name, in a scratch folder. It would wait for
    ever for one that has died, so that is an error here, as is no answer in `patience` seconds.
    """

    def __init__(
        self, build: Callable[[], Any], engine: str | None = None, patience: float = math.inf
    ) -> None:
        self._engine, self._patience = engine, patience
        self._line, theirs = multiprocessing.Pipe()
        with theirs:
            program = [sys.executable, "-P", worker.__file__]
            process = subprocess.Popen(
                [*program, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for --json.
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        scratch = tempfile.mkdtemp(prefix="jaxrl-") if engine else None
        self._files: set[Path] = set()
        self._process = process
        self._end = weakref.finalize(self, _end, self._line, process, scratch, self._files)
        self._children: set[psutil.Process] = set()
        self._unanswered = 0
        self._line.send(([str(Path(entry).absolute()) for entry in sys.path], scratch))
        self._ask(build)

    def _ask(self, call: Any, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `recv` says so.
            self._line.send_bytes(cloudpickle.dumps((call, arguments)))
        self._unanswered += 1

    def send(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self._ask("step", actions, slots)

    def recv(self) -> Any:
        while self._unanswered:
            self._unanswered -= 1
            try:
                self._wait()
                result, error = cloudpickle.loads(self._line.recv_bytes())
            except (EOFError, OSError):
                self._end()
                raise RunError("an environment's process has died") from None
            if error:
                raise error
        return result

    def _wait(self) -> None:
        began = time.monotonic()
        while self._engine and not self._line.poll(1):
            self._note_children()
            if not all(map(_is_alive, self._children)):
                self._end()
                raise RunError("one of the game's engines has died")
            if time.monotonic() - began > self._patience:
                self._end()
                raise RunError(f"the game's engines have not answered for {self._patience:.0f} s")
        if self._engine and not self._children:
            self._note_children()

    def _note_children(self) -> None:
        self._files |= worker.shared_files(self._process.pid)
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._process.pid).children()
            self._children.update(x for x in children if x.name() == self._engine)

    def render(self, slots: np.ndarray) -> np.ndarray:
        self._ask("render", slots)
        return self.recv()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _end(line: Any, process: subprocess.Popen, scratch: str | None, files: set[Path]) -> None:
    line.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_END)
    if process.poll() is None:
        files |= worker.shared_files(process.pid)
    with contextlib.suppress(ProcessLookupError):  # It has usually ended its group itself.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    worker.remove(scratch, files)


class Remotes:
    """One pool's slots, dealt out over several processes."""

    def __init__(self, build: Callable[[], Any], processes: int) -> None:
        self._remotes = [Remote(build) for _ in range(processes)]

    def _deal(self, slots: np.ndarray) -> dict[int, np.ndarray]:
        owners = slots % len(self._remotes)
        return {owner: np.flatnonzero(owners == owner) for owner in set(owners.tolist())}

    def send(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self._busy = self._deal(slots)
        for owner, rows in self._busy.items():
            self._remotes[owner].send(actions[rows], slots[rows])

    def recv(self) -> Any:
        return in_slot_order([self._remotes[owner].recv() for owner in self._busy], self._busy)

    def render(self, slots: np.ndarray) -> np.ndarray:
        dealt = self._deal(slots)
        return in_slot_order([self._remotes[i].render(slots[x]) for i, x in dealt.items()], dealt)
