"""A folder's settings, and the user's code that they need: of a run, or of a saved policy."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.config import agent_config, any_config
from jaxrl.config.checking import R
from jaxrl.config.files import Source
from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import RunKind
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config, Factory, RunSettings
from jaxrl.runs.code import passed_factories
from jaxrl.runs.storage.files import local_path


def plugin_names(config: RunSettings) -> list[str]:
    plugins = {registry.selected(config, kind).plugin for kind in registry.kinds(config)}
    return sorted(module for module in plugins if module)


def factory_names(config: RunSettings) -> dict[str, str]:
    return {kind: registry.qualified_name(f) for kind, f in passed_factories(config).items()}


class Stored(ABC):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)

    @abstractmethod
    def record(self) -> Any:
        """It has the names of `plugins` and `factories`, which are shown and never imported."""

    @abstractmethod
    def source(self) -> Source:
        """The settings, unchecked."""

    @property
    def files_folder(self) -> Path:
        """Where the files of its extensions are."""
        return self.path

    def other_kind(self) -> RunKind | None:
        return None

    def config(self, **factories: Factory | None) -> Config:
        """The settings, with the code that it needs from the user."""
        if other := self.other_kind():
            raise InputError(f"{self.path} holds {other.noun}, not an agent")
        config = self._load(agent_config)
        # A policy needs no optimiser, and `check_usable` asks for it before any training.
        for kind, name in self.record().factories.items():
            if kind in SELECTORS:
                factories[kind] = factories.get(kind) or self._registered_factory(kind, name)
        return config.with_factories(**factories)

    def any_config(self) -> RunSettings:
        """The settings alone, of whatever kind of run."""
        return self._load(any_config)

    def _load(self, load: Callable[[Source], R]) -> R:
        plugins, source = self.record().plugins, self.source()
        try:
            return load(source)
        except InputError as error:
            if not plugins:
                raise
            flags = " ".join(f"--plugin {module}" for module in plugins)
            raise InputError(f"{self.path} needs {flags} (in Python, import it): {error}") from None

    def _registered_factory(self, kind: str, name: str) -> Factory:
        for component in registry.components[kind].values():
            if registry.qualified_name(component.factory) == name:
                return component.factory
        raise InputError(
            f"{self.path} was trained with {kind}={name}: pass that again, "
            "or name a module that registers it with --plugin"
        )
