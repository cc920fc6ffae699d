"""The Python entry points."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxrl.config import override
from jaxrl.config.checking import env_settings
from jaxrl.core import extension, registry
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, Factory, flatten
from jaxrl.core.types import Env
from jaxrl.envs import from_factory
from jaxrl.runs import launch
from jaxrl.runs.agent_driver import Listeners
from jaxrl.runs.code import identify
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies.loading import find, load_policies
from jaxrl.runs.policies.policy import Policy
from jaxrl.runs.requests import Request
from jaxrl.runs.trainer import Train, Trainer, train_function


def _with_factories(config: Config, **factories: Factory | None) -> Config:
    if not isinstance(config, Config):
        raise InputError(f"expected a config from jaxrl.load_config, not {config!r}")
    return config.with_factories(**factories)


def make_env(id: str, num_envs: int = 1, **settings: Any) -> Env:
    """A batch of environments. `settings` are the keys of a config's [env] table."""
    checked = env_settings(id, num_envs=num_envs, **settings)
    for make in extension.each("make_env"):
        if env := make(checked):
            return env
    return from_factory(registry.find("env", checked.id).factory, checked)


def make_train(
    config: Config,
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
    optimizer: Factory | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> Train:
    """A whole run as `train(key, overrides=None) -> (state, metrics)`, for `jit` and `vmap`.

    These factories take the place of what the config names.

    | Factory | Gives |
    | --- | --- |
    | `env(config.env)` | An `Env`, or one Gymnasium environment |
    | `agent(config, env)` | An `Agent` |
    | `network(config.network)` | A torso: a linen or NNX module from observations to features |
    | `optimizer(config)` | An optax optimiser, with its own learning rate and schedule |

    The optimiser takes the place of the agent's own, with its rate, schedule and weight decay.
    To set or sweep a key of those that it does not read is an error. `agent.max_grad_norm` still
    clips the gradient first.

    `callback(metrics)` is called after each update, in order, also under `jit`. Under `vmap` it
    is called for each seed in turn.
    """
    config = _with_factories(config, env=env, agent=agent, network=network, optimizer=optimizer)
    return train_function(config, callback)


def make_trainer(
    config: Config,
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
    optimizer: Factory | None = None,
) -> Trainer:
    """The run of `make_train`, an update at a time."""
    return Trainer(
        _with_factories(config, env=env, agent=agent, network=network, optimizer=optimizer)
    )


def run(
    config: Config,
    seeds: Iterable[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    devices: int | None = None,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
    optimizer: Factory | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Trains as `jaxrl train` does, or goes on with the same run. Returns its summary.json.

    The factories are those of `make_train`. `callback(metrics)` is called after each update, and
    may return True to save and stop. With several seeds, each metric but "step" has one number
    for each.

    A run goes on only with the code that it began with, and only if its environments replay
    exactly, unless `accept_changes`.
    """
    config = _with_factories(config, env=env, agent=agent, network=network, optimizer=optimizer)
    if seeds is not None:
        config = override(config, {"seeds": seeds})
    request = Request(identify(config), [], accept_changes=accept_changes)
    [folder] = launch.start(config, out, request, devices, Listeners(callback))
    return folder.summary()


def resume(
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    devices: int | None = None,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
    optimizer: Factory | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    accept_changes: bool = False,
) -> dict[str, Any]:
    """Goes on with a run's folder as `jaxrl resume` does. `overrides` may raise `total_steps`.

    Pass again the factories that it was trained with. The other arguments are those of `run`.
    """
    RunFolder(path).record()  # A sweep's folder has no one summary.
    factories = {"env": env, "agent": agent, "network": network, "optimizer": optimizer}
    changes, listeners = flatten(dict(overrides or {})), Listeners(callback)
    [folder] = launch.resume(path, changes, accept_changes, devices, listeners, **factories)
    return folder.summary()


def to_table(
    metrics: Mapping[str, Any], seeds: Iterable[Any] | None = None
) -> dict[str, np.ndarray]:
    """The metrics of `make_train` as columns, with a row for each seed and update.

    `pandas.DataFrame` takes it as it is. The column "seed" numbers the vmapped runs from 0, as
    `Policy.save` does, or else holds `seeds`.
    """
    *axes, updates = np.shape(metrics["step"]) or (1,)
    labels = np.arange(math.prod(axes)) if seeds is None else np.array(list(seeds))
    if labels.shape != (math.prod(axes),):
        raise InputError(f"to_table: these are {math.prod(axes)} runs, and seeds has {labels.size}")
    columns = {name: np.ravel(metrics[name]) for name in ("step", *metrics)}
    return {"seed": labels.repeat(updates)} | columns


def load_policy(
    path: str | os.PathLike[str],
    seed: int | None = None,
    checkpoint: str | int = "latest",
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
    optimizer: Factory | None = None,
) -> Policy:
    """A seed's policy (the first's by default) at the "latest" or "best" checkpoint, or a step.

    `path` is a run's folder, one that `Policy.save` wrote, a policy of the package's such as
    "pretrained/pong", or "hf://OWNER/NAME", which may end in "@REVISION".

    Pass again the factories that the run was trained with. The optimiser may be left out.
    """
    folder = find(path)
    config = folder.config(env=env, agent=agent, network=network, optimizer=optimizer)
    seed = config.seeds[0] if seed is None else seed
    return load_policies(folder, config, [seed], checkpoint)[seed]
