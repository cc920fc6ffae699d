"""Reading, overriding and checking settings."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.config.checking import Layers, R, resolve, resolve_fit
from jaxrl.config.determinism import request_determinism
from jaxrl.config.files import read_layers
from jaxrl.errors import InputError
from jaxrl.models.contract import FitConfig
from jaxrl.settings import Config, flatten


def load_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Reads a preset or a TOML file, applies overrides by dotted key, and checks the result."""
    name, layers = read_layers(source)
    if is_of_a_model(layers):
        raise InputError(f"{source} is for a model, not an agent: see jaxrl fit and load_model")
    return _load(resolve, name, layers, overrides)


def load_fit_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> FitConfig:
    return _load(resolve_fit, *read_layers(source), overrides)


def is_of_a_model(layers: Layers) -> bool:
    return any("model.name" in layer for layer in layers)


def _load(
    check: Callable[[Layers], R], name: str, layers: Layers, overrides: Mapping[str, Any] | None
) -> R:
    config = check([{"label": name}, *layers, flatten(dict(overrides or {}))])
    config._source = name
    if config.deterministic:
        request_determinism()
    return config


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with these keys changed, checked as `load_config` checks them."""
    changed = resolve([config.flat(), overrides])
    changed._source, changed._factories = config._source, config._factories
    changed._skills = config._skills
    return changed
