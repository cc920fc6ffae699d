"""How a side feature joins in. The core calls these records, and knows no feature by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.core.settings import Config, EnvSettings, RunSettings, Settings, combine
from jaxrl.core.types import Agent, Env

Build = Callable[[Config, Env], Agent]


class Validation(NamedTuple):
    """More that a run plays at each evaluation, into a table of its own."""

    table: str  # The file's name.
    columns: Mapping[str, Callable[[Any], Any]]  # After the seed and step, with what writes each.
    # (config, agent) -> a function from (policy, key, spectator) to (rows, TensorBoard's scalars)
    make: Callable[[Config, Agent], Callable[..., tuple[list[Any], dict[str, float]]]]
    draw: Callable[[Path], None]  # Given the run's folder.


class Hooks(NamedTuple):
    """What an extension does to one run. Whatever it loaded lives in these closures."""

    # (the function that builds the agent so far, config, env) -> agent
    wrap_agent: Callable[[Build, Config[Any], Env], Agent] | None = None
    # (env, config, agent) -> the Env to train in. Evaluation plays the plain one.
    wrap_env: Callable[[Env, Config, Agent], Env] | None = None
    validation: Validation | None = None
    files: Mapping[str, bytes] = {}  # For the run's folder, where `load` will find them again.
    # The arrays that it loaded, by the setting that names them, which `verify` compares.
    loaded: Mapping[str, Any] = {}


class Opening(NamedTuple):
    """Why a run's extensions are loaded."""

    folder: Path | None = None  # Of a run that has a checkpoint. A new run has none.
    training: bool = True


class RunKind(NamedTuple):
    """A kind of run that trains no agent, and has a run's folder all the same."""

    selector: str  # The key that only its configs have.
    noun: str
    advice: str  # For someone who took it for an agent.
    resolve: Callable[[Any], RunSettings]  # From layers of settings.
    resume: Callable[[Path, Mapping[str, Any], bool], None]  # (folder, overrides, accept_changes)


class Extension(NamedTuple):
    # Each is a subclass of a core class, and adds its keys to that and all its other subclasses.
    settings: Sequence[type[Settings]] = ()
    # (config, opening) -> None where the run does not use it
    load: Callable[[Any, Opening], Hooks | None] | None = None
    # (make, config, env, parts) -> `make(config, env, changes)`, a built-in algorithm, altered
    wrap_algorithm: Callable[..., Agent] | None = None
    make_env: Callable[[EnvSettings], Env | None] | None = None  # In `jaxrl.make_env`'s place.
    # (a run's settings by dotted key) -> why its episodes must stay out of reports
    unscored: Callable[[Mapping[str, Any]], str | None] | None = None
    run_kind: RunKind | None = None
    commands: Sequence[Callable[..., None]] = ()


installed: list[Extension] = []  # A later one's wrappers go around an earlier one's.


def each(field: str) -> Iterator[Any]:
    """That field of every extension that has it."""
    return (value for extension in installed if (value := getattr(extension, field)))


def added_to(settings: type[Settings]) -> list[type[Settings]]:
    classes = (cls for added in each("settings") for cls in added)
    return [cls for cls in classes if issubclass(settings, cls.__bases__[0])]


def extended(settings: type[Settings]) -> Any:
    return combine(settings, *added_to(settings))


def load_hooks(config: Config, opening: Opening) -> list[Hooks]:
    return [hooks for load in each("load") if (hooks := load(config, opening))]


def files_of(hooks: Sequence[Hooks]) -> dict[str, bytes]:
    return {name: data for x in hooks for name, data in x.files.items()}
