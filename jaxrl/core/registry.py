"""Agents, environments and torsos by name: built in, or from plug-ins."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import create_model

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.settings import (
    AgentSettings,
    EnvSettings,
    Factory,
    NetworkSettings,
    RunSettings,
    Settings,
)

F = TypeVar("F", bound=Factory)

# The setting that picks each kind of component. An extension may add a kind.
SELECTORS = {"env": "id", "agent": "name", "network": "torso"}
_COMMON_SETTINGS: dict[str, type[Settings]] = {
    "env": EnvSettings,
    "agent": AgentSettings,
    "network": NetworkSettings,
}


class Component(NamedTuple):
    factory: Factory
    settings: type[Settings]
    extends: str | None = None

    @property
    def plugin(self) -> str | None:
        """The module that registers this, unless it is built in."""
        module = self.factory.__module__
        return None if module.partition(".")[0] == "jaxrl" else module


components: dict[str, dict[str, Component]] = {kind: {} for kind in SELECTORS}
env_prefixes: dict[str, Component] = {}  # Each makes every id that begins so, from another library.


def register(
    kind: Literal["env", "agent", "network"],
    name: str,
    settings: type[Settings] | None = None,
    extends: str | None = None,
) -> Callable[[F], F]:
    """Decorates a factory, so that `env.id`, `agent.name` or `network.torso` can name it.

    `settings` is a subclass of `EnvSettings`, `AgentSettings` or `NetworkSettings`, in which the
    string under a key describes it. With `extends`, the component has all the keys of that one
    too, and `make_agent` builds that one.
    """
    if kind not in _COMMON_SETTINGS:
        raise unknown("kind of component", kind, _COMMON_SETTINGS)
    base = find(kind, extends).settings if extends else _COMMON_SETTINGS[kind]
    model = base if settings is None else _joined(settings, base, _COMMON_SETTINGS[kind])

    def decorate(factory: F) -> F:
        taken = components[kind].get(name)
        if taken and qualified_name(taken.factory) != qualified_name(factory):
            raise InputError(f"the {kind} name {name!r} is taken by {taken.factory.__module__}")
        components[kind][name] = Component(factory, model, extends)
        return factory

    return decorate


def _joined(own: Any, base: type[Settings], common: type[Settings]) -> type[Settings]:
    """The base's keys, and those that the user's class declares."""
    if not (isinstance(own, type) and issubclass(own, common)):
        raise InputError(f"settings should be a subclass of jaxrl.{common.__name__}, not {own!r}")
    if issubclass(own, base):
        return own
    declared = {
        key for cls in {*own.__mro__} - {*base.__mro__} for key in inspect.get_annotations(cls)
    }
    fields: dict[str, Any] = {
        k: (x.annotation, x) for k, x in own.model_fields.items() if k in declared
    }
    return create_model(own.__name__, __base__=(base, own), **fields)


def find(kind: str, name: str) -> Component:
    if name not in components[kind]:
        if kind == "env" and (prefix := name[: name.find(":") + 1]) in env_prefixes:
            return env_prefixes[prefix]
        raise unknown(f"{kind}.{SELECTORS[kind]}", name, components[kind])
    return components[kind][name]


def kinds(config: RunSettings) -> list[str]:
    return [kind for kind in SELECTORS if getattr(config, kind, None)]


def selected(config: RunSettings, kind: str) -> Component:
    return find(kind, getattr(getattr(config, kind), SELECTORS[kind]))


def factory(config: RunSettings, kind: str) -> Factory:
    """The factory that the user passed for this kind, or else the one that the config names."""
    return getattr(config.factories, kind, None) or selected(config, kind).factory


def qualified_name(function: Factory) -> str:
    function = getattr(function, "func", function)  # Looks through functools.partial.
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
