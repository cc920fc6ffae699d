"""Reading, overriding and checking settings."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.config.checking import Layers, R, resolve
from jaxrl.config.determinism import request_determinism, request_host_calls
from jaxrl.config.files import read_layers
from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.extension import RunKind
from jaxrl.core.settings import Config, RunSettings, flatten


def load_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Reads a preset or a TOML file, applies overrides by dotted key, and checks the result."""
    name, layers = read_layers(source)
    if kind := other_kind(layers):
        raise InputError(f"{source} is for {kind.noun}, not an agent: {kind.advice}")
    return load(resolve, name, layers, overrides)


def load_any_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> RunSettings:
    """Of an agent, or of another kind of run."""
    name, layers = read_layers(source)
    kind = other_kind(layers)
    return load(kind.resolve if kind else resolve, name, layers, overrides)


def other_kind(layers: Layers) -> RunKind | None:
    """The kind of run that these settings are for, unless it is an agent's training."""
    kinds = extension.each("run_kind")
    return next((kind for kind in kinds if any(kind.selector in x for x in layers)), None)


def load(
    check: Callable[[Layers], R], name: str, layers: Layers, overrides: Mapping[str, Any] | None
) -> R:
    config = check([{"label": name}, *layers, flatten(dict(overrides or {}))])
    config._source = name
    request_host_calls()
    if config.deterministic:
        request_determinism()
    return config


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with these keys changed, checked as `load_config` checks them."""
    changed = resolve([config.flat(), overrides])
    changed._source = config._source
    return changed.with_factories(**config.factories._asdict())
