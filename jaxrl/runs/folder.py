"""A run's folder: what it records about the run, and who may write to it."""

import hashlib
import json
import os
import sys
import tomllib
import warnings
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from jaxrl.config import load_any_config, load_config, other_kind
from jaxrl.config.changes import Point, differences
from jaxrl.config.checking import R
from jaxrl.config.files import read_layers, to_toml
from jaxrl.core import registry
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Hooks, RunKind
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config, Factory, RunSettings, flatten
from jaxrl.core.types import GameIdentity
from jaxrl.runs.process.provenance import machine, source_digests
from jaxrl.runs.storage.arrays import fingerprint
from jaxrl.runs.storage.checkpoints import FORMAT, Checkpoints
from jaxrl.runs.storage.files import PARTIAL, local_path, read_record, write_atomically, write_json
from jaxrl.runs.storage.locks import LOCK


class Start(BaseModel):
    """The start of a run or a resumption of it, with the `machine` as further fields."""

    model_config = ConfigDict(extra="allow")
    step: int
    total_steps: int
    devices: int = 1
    sources: dict[str, str] = {}  # The SHA-256 of each of the user's modules that it is made by.
    loaded: dict[str, str] = {}  # The fingerprints of what it took from other folders.


class Record(BaseModel):
    """run.json."""

    format: int = FORMAT
    plugins: list[str] = []  # Only ever shown to the user, never imported.
    factories: dict[str, str] = {}
    sweep: list[Point] = []
    game: GameIdentity | None = None
    starts: list[Start] = Field(min_length=1)
    settings: dict[str, dict[str, Any]] = {}  # What its files held: settings, or else a digest.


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


def _passed_factories(config: RunSettings) -> dict[str, str]:
    """The names of the factories that replace what the settings name."""
    named = {kind: registry.selected(config, kind).factory for kind in registry.kinds(config)}
    passed = config.factories._asdict().items()
    return {
        kind: registry.qualified_name(f) for kind, f in passed if f and f is not named.get(kind)
    }


def _as_trained(stored: dict[str, Any]) -> dict[str, Any]:
    """What a stored run had, where it lacks a key whose default is something else."""
    lacking = stored.get("network.torso") == "impala" and "network.initializer" not in stored
    return {"network.initializer": "orthogonal"} if lacking else {}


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
        return other_kind(read_layers(path)[1]) if self.holds_run() and path.is_file() else None

    def record(self) -> Record:
        path = self.path / "run.json"
        if not self.holds_run():
            raise InputError(f"{self.path} is not a run's folder: there is no {path}")
        return read_record(path, Record, FORMAT)

    def config(self, **factories: Factory | None) -> Config:
        """The run's settings, with the code that it needs from the user."""
        if other := self.other_kind():
            raise InputError(f"{self.path} holds {other.noun}, not an agent")
        config = self._load(load_config)
        # A policy needs no optimiser, and `check_usable` asks for it before any training.
        for kind, name in self.record().factories.items():
            if kind in SELECTORS:
                factories[kind] = factories.get(kind) or self._registered_factory(kind, name)
        return config.with_factories(**factories)

    def any_config(self) -> RunSettings:
        """The settings alone, of whatever kind of run."""
        return self._load(load_any_config)

    def _load(self, load: Callable[[Path, dict[str, Any]], R]) -> R:
        plugins, path = self.record().plugins, self.path / "config.toml"
        try:
            return load(path, _as_trained(read_layers(path)[1][-1]))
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

    def check_usable(self, config: RunSettings, sweep: list[Point]) -> None:
        """Refuses unless the folder is new, empty, or holds this same run. Writes nothing."""
        advice = "choose another folder with --out"
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; {advice}")
        others = {entry.name for entry in self.path.glob("*")}
        others -= {LOCK, f"run.json{PARTIAL}", f"config.toml{PARTIAL}"}
        if not self.holds_run():
            if others:
                raise InputError(f"{self.path} holds other files, such as {min(others)}; {advice}")
            return
        record = self.record()
        if others == {"run.json"}:  # Killed between its first two files.
            return
        if edits := self.edits(config.free_keys):
            raise InputError(
                f"the run's settings were edited: {'; '.join(edits)}. Undo that to go on"
            )
        if isinstance(config, Config):
            saved: RunSettings = self.config(**config.factories._asdict())
        elif self.other_kind():
            saved = self.any_config()
        else:
            raise InputError(f"{self.path} holds an agent; {advice}")
        changes = differences(saved, config, ignored=["total_steps"])
        if config.total_steps < (least := record.starts[-1].total_steps):
            changes.append(f"total_steps is {least} there, and may only be raised")
        if record.sweep != sweep:
            changes.append(f"the sweep is {record.sweep} there and {sweep} here")
        asked = _passed_factories(config)
        for kind in sorted(record.factories | asked):
            old, new = record.factories.get(kind, "built in"), asked.get(kind, "built in")
            # The same function has another module's name when its file is run as a script.
            if old.rpartition(".")[2] != new.rpartition(".")[2]:
                changes.append(f"{kind}= is {old} there and {new} here")
        if changes:
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                f"To start a new one, {advice}"
            )

    def edits(self, free_keys: Collection[str] = Config.free_keys) -> list[str]:
        """How its files differ from what it was trained with, but for a longer run."""
        found = []
        for name, old in self.record().settings.items():
            if (path := self.path / name).exists():
                is_toml = path.suffix == ".toml"
                new = read_layers(path)[1][-1] if is_toml else _contents(name, path.read_bytes())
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
                "sources": source_digests(config),
                "loaded": loaded_fingerprints(hooks),
                **machine(),
            }
        )
        before = self.record().starts if self.holds_run() else []
        for module, sha256 in before[-1].sources.items() if before else ():
            if start.sources.get(module, sha256) != sha256:
                warnings.warn(
                    f"the source of {module} has changed since {self.path} last trained, "
                    "so the rest of the run may be another algorithm's",
                    stacklevel=2,
                )
        files = {name: data for x in hooks for name, data in x.files.items()}
        files["config.toml"] = to_toml(config).encode()
        plugins = {registry.selected(config, kind).plugin for kind in registry.kinds(config)}
        record = Record(
            plugins=sorted(module for module in plugins if module),
            factories=_passed_factories(config),
            sweep=sweep,
            game=game,
            starts=[*before, start],
            settings={name: _contents(name, data) for name, data in files.items()},
        )
        write_json(self.path / "run.json", record.model_dump())
        for name, data in files.items():
            write_atomically(self.path / name, data)
