"""From layers of raw settings to a checked Config."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

import jaxrl.agents  # noqa: F401 (registers them)
from jaxrl import registry
from jaxrl.envs import find_id
from jaxrl.errors import InputError, unknown
from jaxrl.registry import SELECTORS, Kind
from jaxrl.settings import Config, Count, EnvSettings, Settings, flatten

S = TypeVar("S", bound=Settings)
DEFAULTS = {"agent.name": "ppo", "network.torso": "mlp"}


def resolve(layers: Iterable[Mapping[str, Any]]) -> Config:
    """Later layers win."""
    values: dict[str, Any] = dict(DEFAULTS)
    set_in: dict[str, int] = {}
    for index, layer in enumerate(layers):
        values = _overlay(values, dict(layer))
        set_in |= dict.fromkeys(layer, index)
    if "env.id" not in values:
        raise InputError('env.id is not set: name a game, or a preset as in base = "ppo/atari"')

    models = {kind: _model(kind, values[f"{kind}.{key}"]) for kind, key in SELECTORS.items()}
    top = [key for key in Config.model_fields if key not in models]
    known = top + [f"{kind}.{key}" for kind, model in models.items() for key in model.model_fields]
    _check_keys(values, known)
    sections = {kind: _section(kind, model, values) for kind, model in models.items()}
    config = _validate(Config, {key: values[key] for key in top if key in values} | sections)
    if config.num_updates >= 2**31:
        raise InputError(f"total_steps = {config.total_steps} would take over 2**31 updates")
    return _without_unread(config, set_in)


def _without_unread(config: Config, set_in: Mapping[str, int]) -> Config:
    """Drops what a later layer made the run ignore, and refuses what was set in vain."""
    values, chosen = config.flat(), config.flat(exclude_defaults=True)
    for key, cause in config.unread().items():
        if key not in chosen:
            continue
        if set_in[key] >= set_in.get(cause, 0):
            raise InputError(f"{key} does nothing with {cause} = {values[cause]}")
        section, name = key.split(".")
        config = config.replace({key: type(getattr(config, section)).model_fields[name].default})
    return config


def _model(kind: Kind, name: Any) -> type[Settings]:
    return registry.find(kind, str(name)).settings


def _overlay(values: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """On a change of game, agent or torso, drops what was set for the old one alone."""
    if "env.id" in layer:
        layer["env.id"] = find_id(str(layer["env.id"]))
    stale = set()
    for kind, name in SELECTORS.items():
        old, new = values.get(f"{kind}.{name}"), layer.get(f"{kind}.{name}")
        if old is not None and new is not None and old != new:
            lost = _model(kind, old).model_fields.keys() - _model(kind, new).model_fields.keys()
            stale |= {f"{kind}.{key}" for key in lost}
            if kind == "env":
                stale.add("target_return")
    return {key: value for key, value in values.items() if key not in stale} | layer


def _check_keys(values: dict[str, Any], known: list[str]) -> None:
    for key in values:
        if key in known:
            continue
        for kind, selector in SELECTORS.items():
            name = key.removeprefix(f"{kind}.")
            if key == kind:
                raise InputError(f"{key} is a table of settings; did you mean '{key}.{selector}'?")
            if f"{kind}.{key}" in known:
                raise InputError(f"unknown key {key!r}; did you mean '{kind}.{key}'?")
            others = registry.components[kind].values()
            if name != key and any(name in other.settings.model_fields for other in others):
                raise InputError(f"{key} does not apply to {values[f'{kind}.{selector}']}")
        if (name := key.rpartition(".")[2]) in known:
            raise InputError(f"unknown key {key!r}; did you mean {name!r}, above any [table]?")
        raise unknown("key", key, known)


def env_settings(id: str, **settings: Any) -> EnvSettings:
    return resolve([flatten({"env": {"id": id, **settings}})]).env


def read_count(name: str, text: str) -> int:
    try:
        return TypeAdapter(Count).validate_python(text)
    except ValidationError:
        raise InputError(f"{name} {text} should be a count, such as 5000 or 10M") from None


def _section(kind: Kind, model: type[S], values: Mapping[str, Any]) -> S:
    prefix = f"{kind}."
    own = {key.removeprefix(prefix): x for key, x in values.items() if key.startswith(prefix)}
    return _validate(model, own, prefix)


def _validate(model: type[S], values: dict[str, Any], prefix: str = "") -> S:
    try:
        return model(**values)
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not error["loc"]:
            raise InputError(cause) from None
        key = str(error["loc"][0])
        raise InputError(f"{prefix}{key} = {values.get(key)!r}: {cause}") from None
