import contextlib
import csv
import io
import json
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.cli import main

SMALL = {
    "total_steps": 2048,
    "log_every": 300,
    "checkpoint_every": 512,
    "keep_checkpoints": 4,
    "env.num_envs": 4,
    "agent.rollout_length": 32,
    "agent.epochs": 1,
    "network.hidden_sizes": 8,
    "network.shared": True,
}


def small_config(**changes):
    """Dots in keys are written as double underscores."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return jaxrl.load_config("ppo/cartpole", SMALL | changes)


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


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


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def fingerprints(folder):
    return {seed: result["fingerprint"] for seed, result in summary(folder)["seeds"].items()}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def identical(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def keys(*seeds):
    return jnp.stack([jax.random.key(seed) for seed in seeds])


def play(env, state, actions):
    """The final state and the stacked timesteps."""
    return jax.lax.scan(env.step, state, jnp.asarray(actions))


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
