"""Calls to the host that work eagerly and under jit, scan and vmap."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.core import collectives, packing
from jaxrl.core.fusion import on_cpu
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


def host_function(
    function: Callable[..., Tree], shapes: Tree, effect: bool = True
) -> Callable[..., Tree]:
    """Wraps a NumPy function whose first argument is a vector and whose result is `shapes`.

    Under vmap it is called once, with the mapped axes leading every argument and result.
    Without an `effect`, a CPU may drop a call whose result is unused, or merge two that are alike.
    In return JAX dispatches the program by its fast path, which saves milliseconds.
    """

    def fill(results: Tree, arguments: Sequence[Any], raises: bool) -> None:
        try:
            # The arguments may be views of XLA's own buffers, which it will reuse.
            copies = [np.asarray(x).copy() for x in arguments]
            with _usual_floats():
                values = function(*copies)
            for out, x in zip(jax.tree.leaves(results), jax.tree.leaves(values), strict=True):
                np.copyto(np.asarray(out), x)
        except Exception as error:
            _failures.append(error)
            del _failures[1:]
            if raises:
                raise

    @jax.custom_batching.custom_vmap
    def traced(*arguments: jax.Array) -> Tree:
        axes = arguments[0].shape[:-1]
        results = jax.tree.map(lambda s: jax.ShapeDtypeStruct((*axes, *s.shape), s.dtype), shapes)
        # One of several devices has to go on to the program's end, or the others would wait for it.
        raises = collectives.devices() == 1
        if on_cpu():  # A twentieth of the overhead, but for host memory only.
            call = buffer_callback(
                lambda _, out, *given: fill(out, given, raises), results, has_side_effect=effect
            )
            return call(*arguments)
        given = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments]
        packed = jax.ShapeDtypeStruct((packing.packed_size(results),), np.uint8)

        def on_bytes(data: jax.Array) -> np.ndarray:
            out = np.zeros(packed.shape, np.uint8)
            fill(packing.views(out, results), packing.views(np.asarray(data), given), raises)
            return out

        # On a GPU, XLA fuses a call with the slices around it, and then makes the call twice.
        data = io_callback(on_bytes, packed, lax.optimization_barrier(packing.pack(arguments)))
        return packing.unpack(lax.optimization_barrier(data), results)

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
    if _failures:
        raise _failures.pop()
