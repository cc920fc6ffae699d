"""What is known of a traced step, so that a program need not ask at each update."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

_known: ContextVar[tuple[Any, float]] = ContextVar("known", default=(None, 0))


@contextmanager
def at_least(step: jax.Array, least: float) -> Iterator[None]:
    """It holds of this very array, and of none that a wrapper computes from it."""
    token = _known.set((step, least))
    try:
        yield
    finally:
        _known.reset(token)


def reached(step: jax.Array, first: float) -> jax.Array | bool:
    """`step >= first`, as Python's True if that is known."""
    known, least = _known.get()
    return True if step is known and least >= first else step >= float(first)
