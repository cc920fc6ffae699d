"""From layers of raw settings to a checked Config."""

import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

import jaxrl.agents  # noqa: F401 (registers them)
from jaxrl.config.determinism import request_host_calls
from jaxrl.core import registry
from jaxrl.core.errors import InputError, nearest
from jaxrl.core.extension import extended
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config, EnvSettings, RunSettings, Settings, flatten
from jaxrl.core.values import Count
from jaxrl.envs import find_id

S = TypeVar("S", bound=Settings)
R = TypeVar("R", bound=RunSettings)
DEFAULTS = {"agent.name": "ppo", "network.torso": "mlp"}

Layers = Iterable[Mapping[str, Any]]  # Later layers win.


def resolve(layers: Layers) -> Config:
    values, set_in = merge(layers, DEFAULTS)
    if "env.id" not in values:
        raise InputError('env.id is not set: name a game, or a preset as in base = "ppo/atari"')
    return without_unused(build(Config, ["env", "agent", "network"], values), set_in)


def merge(layers: Layers, values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    """The values, and the layer in which each was set."""
    set_in: dict[str, int] = {}
    for index, layer in enumerate(layers):
        values = _overlay(values, dict(layer))
        set_in |= dict.fromkeys(layer, index)
    return values, set_in


def build(layout: type[R], kinds: list[str], values: dict[str, Any]) -> R:
    layout = extended(layout)
    models = {kind: settings_class(kind, values[f"{kind}.{SELECTORS[kind]}"]) for kind in kinds}
    top = [key for key in layout.model_fields if key not in SELECTORS]
    known = top + [f"{kind}.{key}" for kind, model in models.items() for key in model.model_fields]
    _check_keys(values, known, kinds)
    sections = {kind: _section(kind, model, values) for kind, model in models.items()}
    config = checked(layout, {key: values[key] for key in top if key in values} | sections)
    if config.num_updates >= 2**31:
        raise InputError(f"total_steps = {config.total_steps} would take over 2**31 updates")
    return config


def without_unused(config: R, set_in: Mapping[str, int]) -> R:
    """Drops what a later layer made the run ignore, and refuses what was set in vain."""
    values, chosen = config.flat(), config.flat(exclude_defaults=True)
    for key, cause in config.unused_keys().items():
        if key not in chosen:
            continue
        if set_in[key] >= set_in.get(cause, 0):
            raise InputError(f"{key} does nothing with {cause} = {values[cause]}")
        section, _, name = key.rpartition(".")
        owner = type(getattr(config, section) if section else config)
        config = config.replace({key: owner.model_fields[name].default})
    return config


def settings_class(kind: str, name: Any) -> type[Settings]:
    return extended(registry.find(kind, str(name)).settings)


def _overlay(values: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """On a change of game, agent or torso, drops what was set for the old one alone."""
    if "env.id" in layer:
        layer["env.id"] = find_id(str(layer["env.id"]))
    stale = set()
    for kind, name in SELECTORS.items():
        old, new = values.get(f"{kind}.{name}"), layer.get(f"{kind}.{name}")
        if old is not None and new is not None and old != new:
            before, after = settings_class(kind, old), settings_class(kind, new)
            stale |= {f"{kind}.{key}" for key in before.model_fields.keys() - after.model_fields}
            if kind == "env":
                stale |= {"target_return", "target_by"}
                if before is not after:  # Each family of games names its actions in its own way.
                    stale.add("env.actions")
    return {key: value for key, value in values.items() if key not in stale} | layer


def _check_keys(values: dict[str, Any], known: list[str], kinds: list[str]) -> None:
    for key in values:
        if key in known:
            continue
        if (table := key.partition(".")[0]) in SELECTORS and table not in kinds:
            main = f"{kinds[0]}.{SELECTORS[kinds[0]]}"
            subject = "training an agent" if "agent" in kinds else values[main]
            raise InputError(f"{key} does not apply to {subject}")
        for kind in kinds:
            selector, name = SELECTORS[kind], key.removeprefix(f"{kind}.")
            if key == kind:
                raise InputError(f"{key} is a table of settings; did you mean '{key}.{selector}'?")
            if f"{kind}.{key}" in known:
                raise InputError(f"unknown key {key!r}; did you mean '{kind}.{key}'?")
            others = set(registry.components[kind].values())
            if name != key and any(
                name in extended(other.settings).model_fields for other in others
            ):
                raise InputError(f"{key} does not apply to {values[f'{kind}.{selector}']}")
        if (name := key.rpartition(".")[2]) in known:
            raise InputError(f"unknown key {key!r}; did you mean {name!r}, above any [table]?")
        raise unknown_key(key, known)


def unknown_key(key: str, known: Collection[str]) -> InputError:
    """Compares names without their table, which would make any two keys look alike."""
    table, _, name = key.rpartition(".")
    own_table_last = sorted(known, key=lambda other: other.rpartition(".")[0] == table)
    by_name = {other.rpartition(".")[2]: other for other in own_table_last}
    by_initials = {"".join(x[0] for x in k.split("_")): k for k in by_name if "_" in k}
    close = by_initials.get(name) or nearest(name, by_name)
    advice = f"did you mean {by_name[close]!r}?" if close else "jaxrl show lists the keys"
    return InputError(f"unknown key {key!r}; {advice}")


def env_settings(id: str, **settings: Any) -> EnvSettings:
    request_host_calls()
    return resolve([flatten({"env": {"id": id, **settings}})]).env


def read_count(name: str, text: str) -> int:
    try:
        return TypeAdapter(Count).validate_python(text)
    except ValidationError:
        raise InputError(f"{name} {text} should be a count, such as 5000 or 10M") from None


def _section(kind: str, model: type[S], values: Mapping[str, Any]) -> S:
    prefix = f"{kind}."
    own = {key.removeprefix(prefix): x for key, x in values.items() if key.startswith(prefix)}
    return checked(model, own, prefix)


def checked(model: type[S], values: dict[str, Any], prefix: str = "") -> S:
    try:
        return model(**values)
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
        if not error["loc"]:
            raise InputError(cause) from None
        key = str(error["loc"][0])
        raise InputError(f"{prefix}{key} = {reprlib.repr(values.get(key))}: {cause}") from None
