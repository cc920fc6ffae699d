"""From layers of raw settings to a checked Config."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

import jaxrl.agents
import jaxrl.models  # noqa: F401 (these register themselves)
from jaxrl import registry
from jaxrl.envs import find_id
from jaxrl.errors import InputError, unknown
from jaxrl.models.contract import FitConfig
from jaxrl.registry import SELECTORS, Kind
from jaxrl.settings import Config, Count, EnvSettings, RunSettings, Settings, flatten

S = TypeVar("S", bound=Settings)
R = TypeVar("R", bound=RunSettings)
DEFAULTS = {"agent.name": "ppo", "network.torso": "mlp"}

Layers = Iterable[Mapping[str, Any]]  # Later layers win.


def resolve(layers: Layers) -> Config:
    values, set_in = _merge(layers, DEFAULTS)
    if "env.id" not in values:
        raise InputError('env.id is not set: name a game, or a preset as in base = "ppo/atari"')
    return _without_unread(_build(Config, ["env", "agent", "network"], values), set_in)


def resolve_fit(layers: Layers) -> FitConfig:
    values, set_in = _merge(layers, {})
    if "model.name" not in values:
        raise InputError("model.name is not set: jaxrl fit takes a model's preset, as ram/best is")
    kinds: list[Kind] = ["model"]
    if _model("model", values["model.name"]).takes_torso:  # type: ignore[attr-defined]
        kinds, values = ["model", "network"], {"network.torso": "small"} | values
    return _without_unread(_build(FitConfig, kinds, values), set_in)


def _merge(layers: Layers, values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    """The values, and the layer in which each was set."""
    set_in: dict[str, int] = {}
    for index, layer in enumerate(layers):
        values = _overlay(values, dict(layer))
        set_in |= dict.fromkeys(layer, index)
    return values, set_in


def _build(layout: type[R], kinds: list[Kind], values: dict[str, Any]) -> R:
    models = {kind: _model(kind, values[f"{kind}.{SELECTORS[kind]}"]) for kind in kinds}
    top = [key for key in layout.model_fields if key not in SELECTORS]
    known = top + [f"{kind}.{key}" for kind, model in models.items() for key in model.model_fields]
    _check_keys(values, known, kinds)
    sections = {kind: _section(kind, model, values) for kind, model in models.items()}
    config = _validate(layout, {key: values[key] for key in top if key in values} | sections)
    if config.num_updates >= 2**31:
        raise InputError(f"total_steps = {config.total_steps} would take over 2**31 updates")
    return config


def _without_unread(config: R, set_in: Mapping[str, int]) -> R:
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
            before, after = _model(kind, old), _model(kind, new)
            stale |= {f"{kind}.{key}" for key in before.model_fields.keys() - after.model_fields}
            if kind == "env":
                stale.add("target_return")
                if before is not after:  # Each family of games names its actions in its own way.
                    stale.add("env.actions")
    return {key: value for key, value in values.items() if key not in stale} | layer


def _check_keys(values: dict[str, Any], known: list[str], kinds: list[Kind]) -> None:
    for key in values:
        if key in known:
            continue
        if (table := key.partition(".")[0]) in SELECTORS and table not in kinds:
            subject = values["model.name"] if "model" in kinds else "training an agent"
            raise InputError(f"{key} does not apply to {subject}")
        for kind in kinds:
            selector, name = SELECTORS[kind], key.removeprefix(f"{kind}.")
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
