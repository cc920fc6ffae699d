"""Progress on standard error: a live bar on a terminal, and now and then a line elsewhere."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 15


class _StandardError:
    """A terminal that has closed, or a pipe that nobody reads, must not end a run."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> int:
        if sys.stderr is None:
            return 0
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except (OSError, ValueError):
            # Python would fail to flush it again as it exits, and change the exit status.
            with suppress(OSError, ValueError), Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())
        return len(text)

    def flush(self) -> None:
        pass


console = Console(
    file=cast(TextIO, _StandardError()), markup=False, highlight=False, soft_wrap=True, emoji=False
)


_listener: ContextVar[Callable[[str], Any] | None] = ContextVar("listener", default=None)
_bars_hidden = ContextVar("bars_hidden", default=False)


def say(message: str) -> None:
    (_listener.get() or console.print)(message)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def said_to(listener: Callable[[str], Any]) -> AbstractContextManager[None]:
    """For a process whose parent draws on the terminal."""
    return _setting(_listener, listener)


def without_bars() -> AbstractContextManager[None]:
    """For work that a larger bar already shows."""
    return _setting(_bars_hidden, True)


class Bar:
    def __init__(self, progress: Progress, title: str, unit: str, done: int, copies: int) -> None:
        self._progress, self._task = progress, progress.add_task(title, status="")
        self._title, self._unit, self._first, self._copies = title, unit, done, copies
        self._started, self._printed = (
            time.monotonic(),
            math.inf if _bars_hidden.get() else -math.inf,
        )

    def show(self, done: int, total: int, remark: str | None = None) -> None:
        now = time.monotonic()
        parts = [f"{done:,}/{total:,}"]
        if done > self._first:
            rate = (done - self._first) / max(now - self._started, 1e-9)
            parts.append(f"{rate * self._copies:,.{0 if rate > 10 else 2}f} {self._unit}/s")
            parts.append(f"{timedelta(seconds=round(min((total - done) / rate, 1e12)))} left")
        if remark:
            parts.append(remark)
        status = "  ".join(parts)
        self._progress.update(self._task, completed=done, total=total, status=status)
        if self._progress.disable and now - self._printed >= SECONDS_BETWEEN_LINES:
            say(f"{self._title}  {status}")
            self._printed = now


@contextmanager
def progress_bar(title: str, unit: str = "steps", done: int = 0, copies: int = 1) -> Iterator[Bar]:
    """The rate is that of all `copies` together."""
    columns = TextColumn("{task.description}"), BarColumn(None), TextColumn("{task.fields[status]}")
    progress = Progress(
        *columns,
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=_bars_hidden.get() or not console.is_terminal,
    )
    if not progress.disable:
        progress.start()
    try:
        yield Bar(progress, title, unit, done, copies)
    finally:
        if not progress.disable:
            progress.stop()
