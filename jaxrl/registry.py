"""Agents, environments, torsos and models by name: built in, or from plug-ins."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import create_model

from jaxrl.errors import InputError, unknown
from jaxrl.settings import (
    AS_LIST,
    AgentSettings,
    Config,
    EnvSettings,
    Integer,
    NetworkSettings,
    Real,
    RunSettings,
    Settings,
)

Kind = Literal["env", "agent", "network", "model"]
Factory = Callable[..., Any]
F = TypeVar("F", bound=Factory)

# The setting that picks each kind of component.
SELECTORS: dict[Kind, str] = {"env": "id", "agent": "name", "network": "torso", "model": "name"}
_COMMON_SETTINGS: dict[Kind, type[Settings]] = {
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


components: dict[Kind, dict[str, Component]] = {kind: {} for kind in SELECTORS}
env_prefixes: dict[str, Component] = {}  # Each makes every id that begins so, from another library.


def register(
    kind: Kind, name: str, settings: Mapping[str, Any] | None = None, extends: str | None = None
) -> Callable[[F], F]:
    """Decorates a factory, so that `env.id`, `agent.name` or `network.torso` can name it.

    `settings` maps the component's own keys to their defaults, which also fix their types.
    With `extends`, it has all the settings of that component too.
    """
    if kind not in _COMMON_SETTINGS:
        raise unknown("kind of component", kind, _COMMON_SETTINGS)
    base = find(kind, extends).settings if extends else _COMMON_SETTINGS[kind]
    fields: dict[str, Any] = {key: _field(key, value) for key, value in (settings or {}).items()}
    model = create_model(name, __base__=base, **fields)

    def decorate(factory: F) -> F:
        taken = components[kind].get(name)
        if taken and qualified_name(taken.factory) != qualified_name(factory):
            raise InputError(f"the {kind} name {name!r} is taken by {taken.factory.__module__}")
        components[kind][name] = Component(factory, model, extends)
        return factory

    return decorate


def _field(key: str, default: Any) -> tuple[Any, Any]:
    scalars: dict[type, Any] = {bool: bool, int: Integer, float: Real, str: str}
    if type(default) in scalars:
        return scalars[type(default)], default
    if isinstance(default, list | tuple) and default and type(default[0]) in scalars:
        items = tuple[scalars[type(default[0])], ...]  # type: ignore[misc, valid-type]
        return Annotated[items, AS_LIST], tuple(default)
    raise InputError(f"the default of {key!r} should be a bool, number or text, or a list of them")


def find(kind: Kind, name: str) -> Component:
    if name not in components[kind]:
        if kind == "env" and (prefix := name[: name.find(":") + 1]) in env_prefixes:
            return env_prefixes[prefix]
        raise unknown(f"{kind}.{SELECTORS[kind]}", name, components[kind])
    return components[kind][name]


def kinds(config: RunSettings) -> list[Kind]:
    return [kind for kind in SELECTORS if getattr(config, kind, None)]


def selected(config: RunSettings, kind: Kind) -> Component:
    return find(kind, getattr(getattr(config, kind), SELECTORS[kind]))


def factory(config: RunSettings, kind: Kind) -> Factory:
    """The factory that the user passed for this kind, or else the one that the config names."""
    return config._factories.get(kind) or selected(config, kind).factory


def with_factories(config: Config, **factories: Factory | None) -> Config:
    if not isinstance(config, Config):
        raise InputError(f"expected a config from jaxrl.load_config, not {config!r}")
    config = config.model_copy()
    config._factories = config._factories | {kind: f for kind, f in factories.items() if f}
    return config


def qualified_name(function: Factory) -> str:
    function = getattr(function, "func", function)  # Looks through functools.partial.
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
