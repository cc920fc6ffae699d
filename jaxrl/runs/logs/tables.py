"""The CSV and TensorBoard files. They only grow, so their lengths mark a point to return to."""

import csv
import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxrl.core.errors import InputError
from jaxrl.runs.storage.files import sync

EPISODES, EVALUATIONS = "episodes.csv", "evaluations.csv"
METRICS, FINGERPRINTS = "metrics.csv", "fingerprints.csv"
EPISODE_COLUMNS = ("seed", "step", "episode_return", "episode_length")


def _events_file(seed: int) -> str:
    return f"tensorboard/seed_{seed}/events.out.tfevents.jaxrl"


class Tables:
    """`columns` names the tables that there are besides the metrics and the fingerprints."""

    def __init__(
        self, folder: Path, seeds: Sequence[int], columns: Mapping[str, Sequence[str]]
    ) -> None:
        self.folder, self.seeds, self._columns = folder, seeds, columns
        self.tables = [*columns, METRICS, FINGERPRINTS]
        self.names = [*self.tables, *map(_events_file, seeds)]

    def _length(self, name: str) -> int:
        path = self.folder / name
        return path.stat().st_size if path.exists() else 0

    def check_reaches(self, lengths: dict[str, int]) -> None:
        for name in self.tables:
            if self._length(name) < lengths.get(name, 0):
                raise InputError(
                    f"{self.folder / name} has lost rows since the checkpoint was saved; "
                    "put it back to resume this run"
                )

    def rewind(self, lengths: dict[str, int], metric_names: Sequence[str]) -> None:
        """Drops what was written after the mark. An empty mark begins the files anew."""
        for name in self.names:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.truncate(path, min(self._length(name), lengths.get(name, 0)))
        if not lengths:
            for name, columns in self._columns.items():
                self.add_rows(name, [columns])
            self.add_rows(METRICS, [("seed", "step", "seconds", "steps_per_second", *metric_names)])
            self.add_rows(FINGERPRINTS, [("seed", "step", "fingerprint")])
        for seed in self.seeds:
            if not self._length(_events_file(seed)):
                self._add_event(seed, file_version="brain.Event:2")

    def mark(self) -> dict[str, int]:
        for name in self.names:
            sync(self.folder / name)
        return {name: self._length(name) for name in self.names}

    def add_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        with (self.folder / name).open("a", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)

    def add_scalars(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._add_event(seed, step=step, summary=summary_pb2.Summary(value=values))

    def _add_event(self, seed: int, **fields: Any) -> None:
        # TensorBoard's event writer cannot append, and its thread would hide a full disk.
        event = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        with (self.folder / _events_file(seed)).open("ab") as file:
            RecordWriter(file).write(event)


def read_episodes(folder: Path) -> np.ndarray:
    """Rows of seed, step and return. A last line that a crash cut short is left out."""
    path = folder / EPISODES
    try:
        with path.open(encoding="utf-8") as file, warnings.catch_warnings(action="ignore"):
            whole = (line for line in file if line.count(",") >= 3 or line.endswith("\n"))
            return np.loadtxt(whole, delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=2)
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_fingerprints(folder: Path) -> dict[int, dict[int, str]]:
    """By step and then seed. A last line that a crash cut short is left out."""
    path = folder / FINGERPRINTS
    lines = path.read_text("utf-8", "replace").splitlines(keepends=True) if path.exists() else []
    found: dict[int, dict[int, str]] = {}
    for number, line in enumerate(lines[1:], start=2):
        try:
            seed, step, fingerprint = line.strip().split(",")
            if line.endswith("\n") or len(fingerprint) == 64:
                found.setdefault(int(step), {})[int(seed)] = fingerprint
        except ValueError:
            if line.endswith("\n") and line.strip():
                raise InputError(f"{path}: line {number} is not seed,step,fingerprint") from None
    return found


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
