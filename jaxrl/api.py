"""The Python entry points."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from jaxrl.config import override
from jaxrl.config.checking import env_settings
from jaxrl.core import extension, registry
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, Factory
from jaxrl.core.types import Env
from jaxrl.envs import from_factory
from jaxrl.runs import launch
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_policies
from jaxrl.runs.trainer import Train, Trainer, train_function
from jaxrl.training.policy import Policy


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
    `agent.max_grad_norm` still clips the gradient first.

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
) -> dict[str, Any]:
    """Trains or resumes as `jaxrl train` does, and returns the run's summary.json.

    The factories are those of `make_train`. `callback(metrics)` is called after each update, and
    may return True to save and stop. With several seeds, each metric but "step" has one number
    for each.
    """
    config = _with_factories(config, env=env, agent=agent, network=network, optimizer=optimizer)
    if seeds is not None:
        config = override(config, {"seeds": seeds})
    [folder] = launch.start(config, out, [], devices, callback)
    return folder.summary()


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

    Pass again the factories that the run was trained with. The optimiser may be left out.
    """
    folder = RunFolder(path)
    config = folder.config(env=env, agent=agent, network=network, optimizer=optimizer)
    seed = config.seeds[0] if seed is None else seed
    return load_policies(folder, config, [seed], checkpoint)[seed]
