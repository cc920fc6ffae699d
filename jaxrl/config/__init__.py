"""Reading, overriding and checking settings."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.config.checking import DEFAULTS, Layers, R, resolve
from jaxrl.config.determinism import request_determinism, request_host_calls
from jaxrl.config.files import Source, read_source
from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.extension import RunKind
from jaxrl.core.settings import Config, Origin, RunSettings, flatten


def load_config(
    source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Reads a preset or a TOML file, applies overrides by dotted key, and checks the result."""
    return agent_config(read_source(source), overrides)


def agent_config(source: Source, overrides: Mapping[str, Any] | None = None) -> Config:
    if kind := other_kind(source.layers):
        raise InputError(f"{source.name} is for {kind.noun}, not an agent: {kind.advice}")
    return load(resolve, source, overrides)


def any_config(source: Source, overrides: Mapping[str, Any] | None = None) -> RunSettings:
    """Of an agent, or of another kind of run."""
    kind = other_kind(source.layers)
    return load(kind.resolve if kind else resolve, source, overrides)


def other_kind(layers: Layers) -> RunKind | None:
    """The kind of run that these settings are for, unless it is an agent's training."""
    kinds = extension.each("run_kind")
    return next((kind for kind in kinds if any(kind.selector in x for x in layers)), None)


def load(check: Callable[[Layers], R], source: Source, overrides: Mapping[str, Any] | None) -> R:
    changes = flatten(dict(overrides or {}))
    layers = [{"label": source.name}, *source.layers, changes]
    if "label" not in (asked := source.own | changes) and "agent.name" in asked:
        layers.append({"label": _default_label(source, str(asked["agent.name"]))})
    config = check(layers)
    config._origin = Origin(source.name, frozenset(asked))
    request_host_calls()
    if config.deterministic:
        request_determinism()
    return config


def _default_label(source: Source, agent: str) -> str:
    """The source's, but that another agent's runs must not pass for its own."""
    named = DEFAULTS | {"label": source.name}
    for layer in source.inherited or [source.own]:
        named |= layer
    label, own_agent = str(named["label"]), named["agent.name"]
    return label if agent == own_agent else f"{agent}/{label.removeprefix(f'{own_agent}/')}"


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy with these keys changed, checked as `load_config` checks them."""
    changed = resolve([config.flat(), overrides])
    changed._origin = config._origin._replace(asked=config._origin.asked | overrides.keys())
    return changed.with_factories(**config.factories._asdict())
