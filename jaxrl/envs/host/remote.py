"""Pools in other processes, which a terminal's Ctrl-C does not reach, and which end with this."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from jaxrl.core.errors import RunError
from jaxrl.envs.host.emulators import in_slot_order

SECONDS_TO_END = 10


class Remote:
    """Its pool needs `step(actions, slots)` and `render(slots)`, as envpool's have."""

    def __init__(self, build: Callable[[], Any], in_scratch: bool = False) -> None:
        self._line, theirs = multiprocessing.Pipe()
        with theirs:
            worker = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            process = subprocess.Popen(
                [*worker, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for --json.
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        weakref.finalize(self, _end, self._line, process)
        self._unanswered = 0
        self._line.send(([str(Path(entry).absolute()) for entry in sys.path], in_scratch))
        self._ask(build)

    def _ask(self, call: Any, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `recv` says so.
            self._line.send_bytes(cloudpickle.dumps((call, arguments)))
        self._unanswered += 1

    def send(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self._ask("step", actions, slots)

    def recv(self) -> Any:
        while self._unanswered:
            self._unanswered -= 1
            try:
                result, error = cloudpickle.loads(self._line.recv_bytes())
            except (EOFError, ConnectionError):
                raise RunError("an environment's process has died") from None
            if error:
                raise error
        return result

    def render(self, slots: np.ndarray) -> np.ndarray:
        self._ask("render", slots)
        return self.recv()


def _end(line: Any, process: subprocess.Popen) -> None:
    line.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_END)
    with contextlib.suppress(ProcessLookupError):  # It has usually ended its group itself.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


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
