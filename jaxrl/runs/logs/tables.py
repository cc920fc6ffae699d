"""A run's CSV and TensorBoard files. They only grow, so a length marks a point to return to.

Someone may open a table and save it again. It is then read by its header and written out as jaxrl
would have, and the length and checksum of that say whether it still has the same rows.
"""

import csv
import io
import os
import re
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from jaxrl.core.errors import InputError
from jaxrl.runs.storage.files import DamagedError, sync, write_atomically

Columns = Mapping[str, Callable[[Any], Any]]  # Each with the function that writes its cells.

EPISODES, EVALUATIONS = "episodes.csv", "evaluations.csv"
METRICS, FINGERPRINTS = "metrics.csv", "fingerprints.csv"


class Mark(NamedTuple):
    length: int
    checksum: int | None  # CRC-32, if it is known.


def number(value: Any) -> str:
    """The shortest text that reads back as the same float32."""
    return "" if value == "" else str(np.float32(value))


def whole(value: Any) -> int:
    return int(float(value))


def text(value: str) -> str:
    """A spreadsheet would take these beginnings for a formula."""
    return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


SEED_AND_STEP: Columns = {"seed": whole, "step": whole}
EPISODE_COLUMNS: Columns = {**SEED_AND_STEP, "episode_return": number, "episode_length": whole}
FINGERPRINT_COLUMNS: Columns = {**SEED_AND_STEP, "fingerprint": str}
CLOCK_COLUMNS: Columns = {
    "seconds": lambda x: f"{float(x):.3f}",
    "steps_per_second": lambda x: f"{float(x):.1f}",
}


def metric_columns(names: Iterable[str]) -> Columns:
    return {**SEED_AND_STEP, **CLOCK_COLUMNS, **dict.fromkeys(names, number)}


def _lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows(rows)
    return file.getvalue().encode()


def read_rows(path: Path) -> list[dict[str, str]]:
    """By the header. A last line that a crash cut short is left out."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeError, csv.Error) as error:
        raise DamagedError(f"cannot read {path}: {error}") from None
    return [
        row
        for row in rows[: -1 if rows and None in rows[-1].values() else None]
        if any(row.values())
    ]


def _rewritten(path: Path, columns: Columns) -> Iterator[bytes]:
    yield _lines([columns])
    for index, row in enumerate(read_rows(path), start=1):
        try:
            yield _lines([[write(row[name]) for name, write in columns.items()]])
        except KeyError as error:
            raise DamagedError(
                f"{path} has no column {error} in its comma-separated header"
            ) from None
        except (ValueError, TypeError, OverflowError) as error:
            raise DamagedError(f"{path}: row {index} is not as jaxrl wrote it: {error}") from None


def contents(path: Path, columns: Columns, mark: Mark | None) -> bytes:
    """The table as jaxrl wrote it, up to the mark. Without a mark, whatever rows it has."""
    if mark is None:
        return b"".join(_rewritten(path, columns))
    if path.is_file() and zlib.crc32(data := path.read_bytes()[: mark.length]) == mark.checksum:
        return data
    written = io.BytesIO()
    for line in _rewritten(path, columns) if path.exists() else ():
        if written.write(line) and written.tell() >= mark.length:
            break
    if len(data := written.getvalue()) < mark.length:
        raise DamagedError(f"{path} has lost rows since the run wrote it")
    if len(data) > mark.length or mark.checksum not in (None, zlib.crc32(data)):
        raise DamagedError(f"{path} is not as the run wrote it: rows were changed, added or sorted")
    return data


def marks_in(notes: Mapping[str, Any]) -> dict[str, Mark]:
    """From a checkpoint's notes."""
    checksums = notes.get("checksums", {})
    return {name: Mark(x, checksums.get(name)) for name, x in notes.get("lengths", {}).items()}


def _events_file(seed: int) -> str:
    return f"tensorboard/seed_{seed}/events.out.tfevents.jaxrl"


class Tables:
    def __init__(self, folder: Path, seeds: Sequence[int], columns: Mapping[str, Columns]) -> None:
        self.folder, self.seeds = folder, seeds
        self.columns = {**columns, FINGERPRINTS: FINGERPRINT_COLUMNS}
        self.marks: dict[str, Mark] = {}

    def _contents(self, marks: Mapping[str, Mark]) -> dict[str, bytes]:
        return {
            name: contents(self.folder / name, columns, marks[name])
            if name in marks
            else _lines([columns])
            for name, columns in self.columns.items()
        }

    def check(self, notes: Mapping[str, Any]) -> None:
        """Raises a DamagedError unless the tables still have all that came before a checkpoint."""
        self._contents(marks_in(notes))

    def rewind(self, marks: Mapping[str, Mark]) -> None:
        """Drops what was written after the marks. Without any, it begins the files anew."""
        for name, data in self._contents(marks).items():
            path = self.folder / name
            if name in marks and not path.read_bytes().startswith(data):
                aside = tempfile.mkdtemp(prefix="edited-", dir=self.folder)
                Path(aside, name).write_bytes(path.read_bytes())
                warnings.warn(
                    f"{path} was saved by another program; that copy is kept in {aside}",
                    stacklevel=2,
                )
            write_atomically(path, data)
            self.marks[name] = Mark(len(data), zlib.crc32(data))
        for seed in self.seeds:
            path, mark = self.folder / _events_file(seed), marks.get(_events_file(seed))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.truncate(path, min(path.stat().st_size, mark.length if mark else 0))
            if not path.stat().st_size:
                self._add_event(seed, file_version="brain.Event:2")

    def mark(self) -> dict[str, Any]:
        """The notes for a checkpoint, once all that they count is on the disk."""
        events = {x: (self.folder / x).stat().st_size for x in map(_events_file, self.seeds)}
        for name in [*self.marks, *events]:
            sync(self.folder / name)
        return {
            "lengths": {name: x.length for name, x in self.marks.items()} | events,
            "checksums": {name: x.checksum for name, x in self.marks.items()},
        }

    def add_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        writers, (length, checksum) = self.columns[name].values(), self.marks[name]
        data = _lines([write(x) for write, x in zip(writers, row, strict=True)] for row in rows)
        with (self.folder / name).open("ab") as file:
            file.write(data)
        self.marks[name] = Mark(length + len(data), zlib.crc32(data, checksum or 0))

    def add_scalars(self, seed: int, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._add_event(seed, step=step, summary=summary_pb2.Summary(value=values))

    def _add_event(self, seed: int, **fields: Any) -> None:
        # TensorBoard's event writer cannot append, and its thread would hide a full disk.
        event = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        with (self.folder / _events_file(seed)).open("ab") as file:
            RecordWriter(file).write(event)


def read_episodes(folder: Path, mark: Mark | None, name: str = EPISODES) -> np.ndarray:
    """Rows of seed, step and return."""
    path = folder / name
    data = io.BytesIO(_plain_episodes(path, mark) or contents(path, EPISODE_COLUMNS, mark))
    try:
        with warnings.catch_warnings(action="ignore"):  # That there are no rows.
            return np.loadtxt(data, delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=2)
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _plain_episodes(path: Path, mark: Mark | None) -> bytes | None:
    """A table without a checksum, if it is spelled as jaxrl spells. Rewriting one is slow."""
    if (mark and mark.checksum is not None) or not path.is_file():
        return None
    data = path.read_bytes()[: mark.length if mark else None]
    spelling = _lines([EPISODE_COLUMNS]) + rb"(?:\d++,\d++,-?\d++\.(?:0|\d*[1-9]),\d++\n)*+"
    is_whole = mark is None or len(data) == mark.length
    return data if is_whole and re.fullmatch(spelling, data) else None


def read_fingerprints(folder: Path) -> dict[int, dict[int, str]]:
    """By step and then seed."""
    found: dict[int, dict[int, str]] = {}
    if (path := folder / FINGERPRINTS).exists():
        for line in contents(path, FINGERPRINT_COLUMNS, None).decode().splitlines()[1:]:
            seed, step, fingerprint = line.split(",", 2)
            if len(fingerprint) == 64:  # Or else a crash cut it short.
                found.setdefault(int(step), {})[int(seed)] = fingerprint
    return found
