"""Reading, overriding and checking settings."""

import os
from collections.abc import Mapping
from typing import Any

from jaxrl.config.checking import resolve
from jaxrl.config.determinism import request_determinism
from jaxrl.config.files import read_layers
from jaxrl.settings import Config, flatten


def load_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Reads a preset or a TOML file, applies overrides by dotted key, and checks the result."""
    name, layers = read_layers(source)
    config = resolve([{"label": name}, *layers, flatten(dict(overrides or {}))])
    config._source = name
    if config.deterministic:
        request_determinism()
    return config


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with these keys changed, checked as `load_config` checks them."""
    changed = resolve([config.flat(), overrides])
    changed._source, changed._factories = config._source, config._factories
    return changed
