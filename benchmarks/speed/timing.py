"""Times one library on one case, or the machine's limits. Each needs a process of its own."""

import contextlib
import io
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from benchmarks.common import rows
from jaxrl.core.cores import cores
from jaxrl.envs import atari
from jaxrl.envs.host import pools
from jaxrl.runs.devices.replicas import Replicas

Figures = dict[str, float]


class Case(NamedTuple):
    preset: str
    warm_up: int  # In updates, as `timed` is. With 0, a whole run is one compiled call.
    timed: int
    overrides: dict[str, Any]
    peers: tuple[str, ...] = ()

    def config(self) -> Any:
        per_update = jaxrl.load_config(self.preset, self.overrides).steps_per_update
        lengths = {
            "total_steps": (self.warm_up + self.timed) * per_update,
            "log_every": max(self.warm_up, 1) * per_update,
            "checkpoint_every": 2**40,
            "target_return": None,
        }
        return jaxrl.load_config(self.preset, self.overrides | lengths)


def _seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def _command_line(config: Any) -> Figures:
    """As `jaxrl train` runs it, with its logs and checks."""
    compiling, compile_replicas = [], Replicas.compile

    def compile_and_clock(replicas: Replicas, begin: Callable[[], Any]) -> Any:
        compiling.append(_seconds(lambda: compile_replicas(replicas)))
        return begin()

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch.object(Replicas, "compile", compile_and_clock),
    ):
        jaxrl.run(config, out=folder)
        first, *_, last = rows(Path(folder, "metrics.csv"))
    seconds = float(last["seconds"]) - float(first["seconds"])
    return {"seconds": seconds, "compile_seconds": compiling[0]}


def _one_call(train: Callable[..., Any], seeds: tuple[int, ...]) -> Figures:
    keys, began = jax.vmap(jax.random.key)(jnp.array(seeds)), time.perf_counter()
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    return {
        "compile_seconds": time.perf_counter() - began,
        "seconds": _seconds(lambda: compiled(keys)),
    }


def measure(library: str, case: Case) -> Figures:
    config = case.config()
    if library == "jaxrl" and case.warm_up:
        figures = _command_line(config)
    elif library == "jaxrl":
        figures = _one_call(jaxrl.make_train(config), config.seeds)
    elif library == "rejax":
        from benchmarks.speed.jax_peers import rejax_train

        figures = _one_call(rejax_train(config), config.seeds)
    else:
        from benchmarks.peers import make_model

        model = make_model(library, config)
        model.learn(case.warm_up * config.steps_per_update)
        steps = case.timed * config.steps_per_update
        figures = {"seconds": _seconds(lambda: model.learn(steps, reset_num_timesteps=False))}
    steps = case.timed * config.steps_per_update * len(config.seeds)
    on_device = (jax.local_devices()[0].memory_stats() or {}) if library == "jaxrl" else {}
    return figures | {
        "device_gigabytes": on_device.get("peak_bytes_in_use", 0) / 1e9,
        "steps_per_second": steps / figures["seconds"],
        "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def limits(emulators: int = 0) -> Figures:
    """Pong's emulators with no agent and no JAX, and a large product of matrices."""
    settings = jaxrl.load_config("a2c/atari").env
    assert isinstance(settings, atari.Settings)
    count = max(emulators, settings.num_envs, 4 * cores())
    pool = pools.build_pool(settings, list(range(count)), **settings.rules.pool_options())
    pool.reset()
    actions = np.random.default_rng(0).integers(6, size=(300, count))
    emulating = _seconds(lambda: [pool.step(row)[1] for row in actions])
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, multiply = jnp.ones((size, size)), jax.jit(jnp.dot)
    multiplying = min(_seconds(lambda: multiply(matrix, matrix)) for _ in range(10))
    return {
        "emulator_steps_per_second": actions.size / emulating,
        "matmul_gigaflops": 2 * size**3 / multiplying / 1e9,
    }
