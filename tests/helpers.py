import contextlib
import ctypes.util
import io
import resource
import signal
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl
from benchmarks.common import summary
from benchmarks.parity import soak
from jaxrl.cli import main
from jaxrl.config import other_kind
from jaxrl.config.files import presets, read_source
from jaxrl.envs.host.pools import task_ids
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.storage.arrays import to_arrays

SMALL = {
    "total_steps": 2048,
    "log_every": 300,
    "checkpoint_every": 512,
    "keep_checkpoints": 4,
    "env.backend": "jax",  # JAX never caches a program that calls the host.
    "env.num_envs": 4,
    "agent.rollout_length": 32,
    "agent.epochs": 1,
    "network.hidden_sizes": 8,
    "network.shared": True,
}
SMALL_AGENT = {key: value for key, value in SMALL.items() if key != "env.backend"}
BREAKOUT = {
    "env.id": "Breakout-v5",
    "env.num_envs": 2,
    "env.frame_size": 16,
    "total_steps": 1280,
    "checkpoint_every": 256,
    "log_every": 100,
    "agent.rollout_length": 32,
    "agent.epochs": 1,
    "agent.num_minibatches": 1,
    "network.torso": "mlp",
    "network.hidden_sizes": 8,
}


def small_config(**changes):
    """Dots in keys are written as double underscores."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    own_game = "env" in changes or "env.id" in changes
    return jaxrl.load_config("ppo/cartpole", (SMALL_AGENT if own_game else SMALL) | changes)


def slow(*case):
    """One case of a test, for the slow tier."""
    return pytest.param(*case, marks=pytest.mark.slow)


def agent_presets():
    return [name for name in presets() if not other_kind(read_source(name).layers)]


def skip_without_qt(id):
    if id in task_ids("procgen") and not ctypes.util.find_library("Qt5Gui"):
        pytest.skip("Procgen needs the system's Qt 5")


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """Runs the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["jaxrl", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as exit:
            return Result(exit.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command line should exit")


def fingerprints(folder):
    return {seed: result["fingerprint"] for seed, result in summary(folder)["seeds"].items()}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def identical(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, to_arrays(first), to_arrays(second)))


def keys(*seeds):
    return jnp.stack([jax.random.key(seed) for seed in seeds])


def play(env, state, actions):
    """The final state and the stacked timesteps."""
    return jax.lax.scan(env.step, state, jnp.asarray(actions))


def steps_of(env, actions, seed=0):
    state, steps = play(env, env.reset(jax.random.key(seed))[0], actions)
    env.close(state)
    return jax.device_get(steps)


def random_actions(env, steps, seed=0):
    rng, spec = np.random.default_rng(seed), env.action_spec
    if isinstance(spec, jaxrl.DiscreteSpec):
        return rng.integers(spec.n, size=(steps, env.num_envs), dtype=np.int32)
    shape = (steps, env.num_envs, len(spec.low))
    return rng.uniform(spec.low, spec.high, shape).astype(np.float32)


def timesteps(reward, discount, last, **info):
    """One environment's timesteps, from lists over time."""
    last = jnp.array(last, bool)[:, None]
    return jaxrl.TimeStep(
        obs=jnp.zeros((len(last), 1, 1)),
        reward=jnp.array(reward, jnp.float32)[:, None],
        discount=jnp.array(discount, jnp.float32)[:, None],
        first=jnp.roll(last, 1, axis=0).at[0].set(True),
        last=last,
        info={name: jnp.array(values)[:, None] for name, values in info.items()},
    )


def scalars(folder, seed):
    """Steps and values by name, as TensorBoard itself reads them."""
    events = EventAccumulator(str(folder / "tensorboard" / f"seed_{seed}")).Reload()
    names = events.Tags()["scalars"]
    return {name: [(event.step, event.value) for event in events.Scalars(name)] for name in names}


def outcome(folder):
    """All that a run writes and that does not depend on the clock."""
    events = {
        seed: scalars(folder, seed) | {"steps_per_second": None} for seed in fingerprints(folder)
    }
    return soak.outcome(folder) | {"tensorboard": events}


@contextlib.contextmanager
def before_update(number, action):
    """Calls `action` when a run is about to make that update, counting from 1."""
    advance, room, taken = Replicas.advance, Replicas.room, 0

    def room_before_action(replicas, done):
        return min(room(replicas, done), max(number - 1 - taken, 1) if taken < number else 2**31)

    def advance_with_action(replicas, state, done, count):
        nonlocal taken
        if (taken := taken + count) == number:
            action()
        return advance(replicas, state, done, count)

    with mock.patch.multiple(Replicas, advance=advance_with_action, room=room_before_action):
        yield


def signal_in_update(number, kind=signal.SIGTERM):
    return before_update(number, lambda: signal.raise_signal(kind))


class CompiledOnce(Replicas):
    def compile(self, meanwhile=lambda: None):
        return meanwhile() if hasattr(self, "compiled") else super().compile(meanwhile)


def reusing_replicas():
    """A test that stops and resumes a run would trace and compile the same programs three times.

    A run whose extensions load anything always builds its own, as every run does with --optimized.
    """
    built = {}

    def replicas(config, sweep, devices, resumed):
        settings = {k: x for k, x in config.flat().items() if k not in config.free_keys}
        code = config.factories, getattr(config.env, "processes", 0)
        if (key := (repr(settings), code, repr(sweep), devices)) in built:
            return built[key]
        new = CompiledOnce(config, sweep, devices, resumed)
        if not new.loop.hooks:
            built[key] = new
        return new

    return replicas


@contextlib.contextmanager
def files_of_at_most(size):
    """As on a full disk, a write past that fails, also in a process that this one starts."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
