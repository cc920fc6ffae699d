"""A run's folder: what it records about the run, and who may write to it."""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from jaxrl.config import other_kind
from jaxrl.config.changes import Point
from jaxrl.config.files import Source, read_toml, to_toml
from jaxrl.core.errors import InputError
from jaxrl.core.extension import Hooks, RunKind, files_of
from jaxrl.core.settings import Config, RunSettings, flatten
from jaxrl.core.types import GameIdentity
from jaxrl.runs import migrations
from jaxrl.runs.code import Code
from jaxrl.runs.process.provenance import machine
from jaxrl.runs.storage.arrays import fingerprint
from jaxrl.runs.storage.checkpoints import FORMAT, Checkpoints
from jaxrl.runs.storage.files import json_bytes, local_path, read_record, write_json, write_together
from jaxrl.runs.stored import Stored, factory_names, plugin_names

SCORES = "evaluation.json"  # From `jaxrl eval --save`.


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


def loaded_fingerprints(hooks: Sequence[Hooks]) -> dict[str, str]:
    return {name: fingerprint(arrays) for x in hooks for name, arrays in x.loaded.items()}


class RunFolder(Stored):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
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

    def source(self, name: str = "config.toml") -> Source:
        format, path = self.record().format, self.path / name
        return Source(path.stem, [migrations.settings(read_toml(path), format)], {})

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
        files = files_of(hooks) | {"config.toml": to_toml(config).encode()}
        record = Record(
            plugins=plugin_names(config),
            factories=factory_names(config),
            code=code,
            sweep=sweep,
            game=game,
            starts=[*before, start],
            settings={name: _contents(name, data) for name, data in files.items()},
        )
        files = {"run.json": json_bytes(record.model_dump())} | files
        (self.path / SCORES).unlink(missing_ok=True)  # They are of weights that now train on.
        write_together({self.path / name: data for name, data in files.items()})

    def accept(self, code: Code) -> None:
        """From now on the run counts as made by this code."""
        write_json(self.path / "run.json", self.record().model_dump() | {"code": code})


def find_runs(path: Path) -> list[Path]:
    """The runs of agents in a folder, or anywhere below it."""
    inside = [x for x in _runs_in(local_path(path)) if not RunFolder(x).other_kind()]
    if not inside:
        raise InputError(f"there is no run of an agent in {path}")
    return sorted(inside)


def _runs_in(path: Path) -> Iterator[Path]:
    """Also behind links. A folder that cannot be read may hold some, and so is an error."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot look for runs in {error.filename}: {error.strerror}")

    visited = set()
    for name, inner, files in os.walk(path, onerror=refuse, followlinks=True):
        if (real := Path(name).resolve()) in visited:
            inner.clear()
        elif "run.json" in files:
            yield Path(name)
        elif "config.toml" in files and "episodes.csv" in files:
            raise InputError(f"{name} has a run's tables and no run.json; restore it, or move it")
        visited.add(real)
