"""Ctrl-C and SIGTERM as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from jaxrl.runs.process import hosts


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
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
