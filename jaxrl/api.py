"""The Python entry points. `env=`, `agent=` and `network=` are factories: see docs/python.md."""

import os
from collections.abc import Iterable
from typing import Any

from jaxrl import registry
from jaxrl.config import override
from jaxrl.config.checking import env_settings
from jaxrl.envs import atari, duel, from_factory
from jaxrl.errors import InputError
from jaxrl.evaluation import Policy
from jaxrl.registry import Factory, with_factories
from jaxrl.runs import fitted, launch
from jaxrl.runs.borrowing import load_world
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_policies
from jaxrl.runs.trainer import Train, Trainer, train_function
from jaxrl.settings import Config
from jaxrl.types import Env


def make_env(id: str, num_envs: int = 1, **settings: Any) -> Env:
    """A batch of environments. `settings` are the keys of a config's [env] table."""
    checked = env_settings(id, num_envs=num_envs, **settings)
    if duel.has_pool(checked):
        raise InputError("env.pool is for training; make_env plays against env.opponent")
    if isinstance(checked, atari.Settings) and checked.model:
        return load_world(checked.model, checked).env(checked.num_envs)
    return from_factory(registry.find("env", checked.id).factory, checked)


def make_train(
    config: Config,
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
) -> Train:
    """A whole run as `train(key, overrides=None) -> (state, metrics)`, for jit and vmap."""
    return train_function(with_factories(config, env=env, agent=agent, network=network))


def make_trainer(
    config: Config,
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
) -> Trainer:
    """The same run an update at a time: `init`, `update`, `policy`, `save`, `restore`, `close`."""
    return Trainer(with_factories(config, env=env, agent=agent, network=network))


def run(
    config: Config,
    seeds: Iterable[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    devices: int | None = None,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
) -> dict[str, Any]:
    """Trains or resumes as `jaxrl train` does, and returns the run's summary.json."""
    config = with_factories(config, env=env, agent=agent, network=network)
    if seeds is not None:
        config = override(config, {"seeds": seeds})
    [folder] = launch.start(config, out, [], devices)
    return folder.summary()


def load_policy(
    path: str | os.PathLike[str],
    seed: int | None = None,
    checkpoint: str | int = "latest",
    *,
    env: Factory | None = None,
    agent: Factory | None = None,
    network: Factory | None = None,
) -> Policy:
    """A seed's policy (the first's by default) at the "latest" or "best" checkpoint, or a step."""
    folder = RunFolder(path)
    config = folder.config(env=env, agent=agent, network=network)
    seed = config.seeds[0] if seed is None else seed
    return load_policies(folder, config, [seed], checkpoint)[seed]


def load_model(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Any:
    """What `jaxrl fit` made, at the "best" or "latest" checkpoint, or at a step."""
    return fitted.load_model(RunFolder(path), str(checkpoint))
