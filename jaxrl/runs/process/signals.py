"""Signals as a request to stop at the next safe point."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from jaxrl.runs.process import hosts
from jaxrl.runs.process.display import say

# A wrapper such as make passes Ctrl-C on, so one press may come twice.
SECONDS_BETWEEN_PRESSES = 0.5


class StopRequest:
    """A handler may only set a flag: an exception inside a callback would lose the state."""

    def __init__(self) -> None:
        self.heard = 0
        self.signal = 0  # Several hosts can only stop together, once they have agreed to.
        self._alone = not hosts.several()

    def handle(self, number: int, frame: FrameType | None) -> None:
        self.heard = number
        if self._alone:
            self.signal = number

    def check(self) -> None:
        """Raises as the signal would have, had it not been held back."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal:
            raise SystemExit(128 + self.signal)


@contextmanager
def held_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    # A closed terminal, and SLURM's warning. Under nohup, the first should go on being ignored.
    others = [
        x
        for x in signal.Signals
        if x.name in ("SIGHUP", "SIGUSR1") and signal.getsignal(x) == signal.SIG_DFL
    ]
    previous = {
        x: signal.signal(x, request.handle) for x in (signal.SIGINT, signal.SIGTERM, *others)
    }
    try:
        with _second_interrupt_ends():
            yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def _second_interrupt_ends() -> Iterator[None]:
    """Python runs no handler while it waits for a hung environment, so a thread listens too."""

    def listen() -> None:
        first = float("inf")
        while numbers := reader.recv(1):
            if numbers[0] == signal.SIGINT and not hasattr(sys, "ps1"):  # A notebook must live on.
                if time.monotonic() - first > SECONDS_BETWEEN_PRESSES:
                    say("interrupted again: ending without a save; earlier checkpoints are kept")
                    os._exit(128 + signal.SIGINT)
                first = min(first, time.monotonic())

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    listener, previous = (
        threading.Thread(target=listen, daemon=True),
        signal.set_wakeup_fd(writer.fileno()),
    )
    listener.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.shutdown(socket.SHUT_WR)
        listener.join()
        reader.close()
        writer.close()
