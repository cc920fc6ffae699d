"""A run's folder: what it records about the run, and who may write to it."""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from jaxrl.config import agent_config, any_config, other_kind
from jaxrl.config.changes import Point
from jaxrl.config.checking import R
from jaxrl.config.files import Source, read_toml, to_toml
from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Hooks, RunKind
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config, Factory, RunSettings, flatten
from jaxrl.core.types import GameIdentity
from jaxrl.runs import migrations
from jaxrl.runs.code import Code, passed_factories
from jaxrl.runs.process.provenance import machine
from jaxrl.runs.storage.arrays import fingerprint
from jaxrl.runs.storage.checkpoints import FORMAT, Checkpoints
from jaxrl.runs.storage.files import json_bytes, local_path, read_record, write_json, write_together


class Start(BaseModel):
    """The start of a run or a resumption of it, with the `machine` as further fields."""

    model_config = ConfigDict(extra="allow")
    step: int
    total_steps: int
    devices: int = 1
    code: Code = {}
    loaded: dict[str, str] = {}  # The fingerprints of what it took from other folders.


class Record(BaseModel):
    """run.json."""

    format: int = FORMAT
    plugins: list[str] = []  # Only ever shown to the user, never imported.
    factories: dict[str, str] = {}
    code: Code = {}  # As it last trained, or as the user has since accepted it.
    sweep: list[Point] = []
    game: GameIdentity | None = None
    starts: list[Start] = Field(min_length=1)
    settings: dict[str, dict[str, Any]] = {}  # What its files held: settings, or else a digest.

    @property
    def lengths(self) -> list[int]:
        """Each total_steps that it has had."""
        return list(dict.fromkeys(start.total_steps for start in self.starts))


class Summary(BaseModel):
    """What is read of summary.json."""

    model_config = ConfigDict(extra="allow", strict=True)
    status: Literal["finished", "stopped", "failed"]
    steps: NonNegativeInt
    seconds: float = 0
    steps_per_second: float = 0
    seeds: dict[str, dict[str, float | str | None]] = {}
    episodes_mark: tuple[int, int | None] | None = None
    evaluations_mark: tuple[int, int | None] | None = None


def _contents(name: str, data: bytes) -> dict[str, Any]:
    if name.endswith(".toml"):
        return flatten(tomllib.loads(data.decode()))
    return {"the SHA-256": hashlib.sha256(data).hexdigest()}


def factory_names(config: RunSettings) -> dict[str, str]:
    return {kind: registry.qualified_name(f) for kind, f in passed_factories(config).items()}


def loaded_fingerprints(hooks: Sequence[Hooks]) -> dict[str, str]:
    return {name: fingerprint(arrays) for x in hooks for name, arrays in x.loaded.items()}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def holds_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def other_kind(self) -> RunKind | None:
        """What it holds, if that is a run and no agent's."""
        path = self.path / "config.toml"
        return other_kind([read_toml(path)]) if self.holds_run() and path.is_file() else None

    def record(self) -> Record:
        path = self.path / "run.json"
        if not self.holds_run():
            raise InputError(f"{self.path} is not a run's folder: there is no {path}")
        return read_record(path, Record, FORMAT, migrations.record)

    def source(self) -> Source:
        """The run's settings, unchecked."""
        format, path = self.record().format, self.path / "config.toml"
        return Source(path.stem, [migrations.settings(read_toml(path), format)], {})

    def config(self, **factories: Factory | None) -> Config:
        """The run's settings, with the code that it needs from the user."""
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

    def summary(self) -> dict[str, Any]:
        """Nothing, if it is missing or damaged."""
        try:
            data = (self.path / "summary.json").read_text("utf-8-sig")
            Summary.model_validate_json(data)
            return dict(json.loads(data))
        except (OSError, ValueError):
            return {}

    def check_unedited(self, free_keys: Collection[str] = Config.free_keys) -> None:
        if edits := self.edits(free_keys):
            raise InputError(
                f"the run's settings were edited: {'; '.join(edits)}. Undo that to go on"
            )

    def edits(self, free_keys: Collection[str] = Config.free_keys) -> list[str]:
        """How its files differ from what it was trained with, but for a longer run."""
        found = []
        for name, old in self.record().settings.items():
            if (path := self.path / name).exists():
                is_toml = path.suffix == ".toml"
                new = read_toml(path) if is_toml else _contents(name, path.read_bytes())
                found += [
                    f"{key} was {old.get(key)} and is {new.get(key)} in {path}"
                    for key in sorted((old.keys() | new.keys()) - {*free_keys, "total_steps"})
                    if old.get(key) != new.get(key)
                ]
        return found

    def is_finished(self, config: RunSettings) -> bool:
        summary = self.summary()
        if summary.get("status") != "finished":
            return False
        return bool(summary.get("reached_target")) or summary.get("steps", 0) >= config.total_steps

    def note_start(
        self,
        config: RunSettings,
        sweep: list[Point],
        code: Code,
        step: int,
        devices: int,
        hooks: Sequence[Hooks],
        game: GameIdentity | None,
    ) -> None:
        start = Start.model_validate(
            {
                "step": step,
                "total_steps": config.total_steps,
                "devices": devices,
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
                "code": code,
                "loaded": loaded_fingerprints(hooks),
                **machine(),
            }
        )
        before = self.record().starts if self.holds_run() else []
        files = {name: data for x in hooks for name, data in x.files.items()}
        files["config.toml"] = to_toml(config).encode()
        plugins = {registry.selected(config, kind).plugin for kind in registry.kinds(config)}
        record = Record(
            plugins=sorted(module for module in plugins if module),
            factories=factory_names(config),
            code=code,
            sweep=sweep,
            game=game,
            starts=[*before, start],
            settings={name: _contents(name, data) for name, data in files.items()},
        )
        files = {"run.json": json_bytes(record.model_dump())} | files
        write_together({self.path / name: data for name, data in files.items()})

    def accept(self, code: Code) -> None:
        """From now on the run counts as made by this code."""
        write_json(self.path / "run.json", self.record().model_dump() | {"code": code})
