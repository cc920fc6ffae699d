"""Calls to the host that work eagerly and under jit, scan and vmap."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.core.types import Tree

_failures: list[Exception] = []
_libc = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
_usual_modes = ctypes.create_string_buffer(128)  # Room for any platform's fenv_t.
_libc.fegetenv(_usual_modes)


@contextmanager
def _usual_floats() -> Iterator[None]:
    """XLA's threads flush tiny floats to zero, and a replay on resuming would not."""
    _libc.fegetenv(xlas := ctypes.create_string_buffer(len(_usual_modes)))
    _libc.fesetenv(_usual_modes)
    try:
        yield
    finally:
        _libc.fesetenv(xlas)


def host_function(function: Callable[..., Tree], shapes: Tree) -> Callable[..., Tree]:
    """Wraps a NumPy function whose first argument is a vector and whose result is `shapes`.

    Under vmap it is called once, with the mapped axes leading every argument and result.
    """

    def on_host(*arguments: jax.Array) -> Tree:
        try:
            # The arguments may be views of XLA's own buffers, which it will reuse.
            copies = [np.asarray(x).copy() for x in arguments]
            with _usual_floats():
                return function(*copies)
        except Exception as error:
            _failures[:] = [error]
            raise

    def in_place(context: Any, buffers: Tree, *arguments: jax.Array) -> None:
        jax.tree.map(lambda out, x: np.copyto(np.asarray(out), x), buffers, on_host(*arguments))

    @jax.custom_batching.custom_vmap
    def traced(*arguments: jax.Array) -> Tree:
        axes = arguments[0].shape[:-1]
        results = jax.tree.map(lambda s: jax.ShapeDtypeStruct((*axes, *s.shape), s.dtype), shapes)
        if jax.default_backend() == "cpu":  # A twentieth of the overhead, but for host memory only.
            return buffer_callback(in_place, results, has_side_effect=True)(*arguments)
        # On a GPU, XLA fuses a call with the slices around it, and then makes the call twice.
        arguments = lax.optimization_barrier(arguments)
        return lax.optimization_barrier(io_callback(on_host, results, *arguments))

    @traced.def_vmap
    def fold(size: int, batched: list[bool], *arguments: jax.Array) -> tuple[Tree, Tree]:
        pairs = zip(arguments, batched, strict=True)
        results = traced(*(x if b else jnp.broadcast_to(x, (size, *x.shape)) for x, b in pairs))
        return results, jax.tree.map(lambda _: True, results)

    def call(*arguments: Any) -> Tree:
        # Under jit even the copy of a constant is a tracer.
        if any(isinstance(x, jax.core.Tracer) for x in (jnp.copy(arguments[0]), *arguments)):
            return traced(*arguments)
        return jax.tree.map(jnp.asarray, function(*map(np.asarray, arguments)))

    return call


@contextmanager
def original_errors() -> Iterator[None]:
    """Raises what a callback really raised, where JAX would pass on only its text."""
    _failures.clear()
    try:
        yield
    except Exception:
        if _failures:
            raise _failures.pop() from None
        raise
