"""What the host keeps track of for one folder, and when it writes it down."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from jaxrl.core.extension import Hooks
from jaxrl.core.settings import RunSettings
from jaxrl.core.types import GameIdentity
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs import tables
from jaxrl.runs.logs.weights_and_biases import Mirror
from jaxrl.runs.storage.arrays import Items
from jaxrl.runs.storage.checkpoints import Checkpoint
from jaxrl.runs.storage.files import write_json
from jaxrl.runs.storage.slices import Slices

SECONDS_BETWEEN_CURVES = 60


@dataclass
class Metadata:
    """Saved with each checkpoint. The lists have an item for each seed."""

    fingerprints: list[str | None]
    lengths: dict[str, int] = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    training_seconds: float = 0.0
    evaluation_due: bool = False
    # Since the last row of metrics:
    window_sums: dict[str, list[float]] = field(default_factory=dict)
    window_counts: dict[str, list[int]] = field(default_factory=dict)  # Of sums over episodes.
    window_updates: int = 0
    window_seconds: float = 0.0

    def window_means(self, replica: int) -> dict[str, float]:
        counts = dict.fromkeys(sorted(self.window_sums), self.window_updates)
        counts |= {name: by_seed[replica] for name, by_seed in self.window_counts.items()}
        return {name: self.window_sums[name][replica] / n for name, n in counts.items() if n}


def add_to(totals: dict[str, list[Any]], name: str, values: np.ndarray) -> None:
    """Adds each seed's values in turn, so that the sum is the same however they come in chunks."""
    so_far = totals.get(name, [0] * len(values))
    totals[name] = np.column_stack([so_far, values]).cumsum(1)[:, -1].tolist()


class Logger(ABC):
    hooks: Sequence[Hooks] = ()
    game: GameIdentity | None = None

    def __init__(
        self, folder: RunFolder, config: RunSettings, metric_names: Sequence[str], started: float
    ) -> None:
        self.folder, self.config = folder, config
        columns = {**self._columns(), tables.METRICS: tables.metric_columns(metric_names)}
        self.tables = tables.Tables(folder.path, config.seeds, columns)
        self.mirror: Mirror | None = None
        self.metadata = self._first_metadata()
        self.step = self.saved_step = 0
        self._origin = started
        self._saved_at = self._drawn_at = time.monotonic()

    def newest_checkpoint(self, at_most: float) -> Checkpoint:
        """The newest that is whole, and that the tables reach."""
        return self.folder.checkpoints.load_newest(at_most=at_most, check=self.tables.check)

    def go_on_from(self, checkpoint: Checkpoint) -> None:
        self.metadata = replace(self.metadata, **checkpoint.notes)
        self.step = self.saved_step = checkpoint.step
        self._origin -= self.metadata.seconds

    @abstractmethod
    def _first_metadata(self) -> Metadata: ...

    @abstractmethod
    def _columns(self) -> dict[str, tables.Columns]:
        """Of its own tables."""

    @abstractmethod
    def _draw(self) -> None: ...

    @property
    @abstractmethod
    def score(self) -> float | None:
        """The best checkpoint is the one where this is highest."""

    @property
    @abstractmethod
    def evaluated(self) -> bool:
        """Whether the last evaluation was of the present weights."""

    def _recent(self, replica: int) -> dict[str, float]:
        """More for TensorBoard, with each row of metrics."""
        return {}

    def open(self) -> None:
        """Puts the folder back as it was just after the checkpoint."""
        marks = tables.marks_in(asdict(self.metadata))
        self.tables.marks = dict(marks)
        self.write_summary("stopped")
        self.tables.rewind(marks)
        if self.step:
            self._add_fingerprints()
        self.folder.checkpoints.set_aside_after(self.step)

    @property
    def complete(self) -> bool:
        return self.step >= self.config.total_steps

    @property
    def checkpoint_due(self) -> bool:
        every = self.config.checkpoint_every
        overdue = time.monotonic() - self._saved_at >= self.config.checkpoint_seconds
        return overdue or self.step // every > self.saved_step // every

    def updates_until_due(self, ahead: int = 0, rows: bool = True) -> int:
        """From that many updates on, to the next evaluation, checkpoint, end or row of metrics."""
        config, step = self.config, self.step + ahead * self.config.steps_per_update
        intervals = config.eval_every, config.checkpoint_every, rows and config.log_every
        steps = [config.total_steps - step, *(x - step % x for x in intervals if x)]
        return -(-min(steps) // config.steps_per_update)

    def add_updates(self, count: int, metrics: dict[str, np.ndarray], seconds: float) -> None:
        """Takes at most `updates_until_due`, in arrays that lead with the seed and the update."""
        self.step += count * self.config.steps_per_update
        metadata = self.metadata
        for name, values in metrics.items():
            add_to(metadata.window_sums, name, values.astype(float))
        metadata.window_updates += count
        metadata.window_seconds += seconds
        metadata.training_seconds += seconds
        if self._just_passed(self.config.log_every):
            self.add_metrics()
        metadata.evaluation_due = self._just_passed(self.config.eval_every)

    def _just_passed(self, interval: int) -> bool:
        return interval > 0 and self.step % interval < self.config.steps_per_update

    def add_metrics(self) -> None:
        """A row for each seed, of means over the updates since the last one."""
        metadata, seeds = self.metadata, self.config.seeds
        if not metadata.window_updates:
            return
        rate = (
            metadata.window_updates
            * self.config.steps_per_update
            * len(seeds)
            / metadata.window_seconds
        )
        rows, seconds = [], time.monotonic() - self._origin
        for replica, seed in enumerate(seeds):
            means = metadata.window_means(replica)
            cells = [means.get(x, "") for x in sorted(metadata.window_sums)]
            rows.append((seed, self.step, seconds, rate, *cells))
            self._add_scalars(seed, means | self._recent(replica) | {"steps_per_second": rate})
        self._add_rows(tables.METRICS, rows)
        metadata.window_sums, metadata.window_counts = {}, {}
        metadata.window_updates, metadata.window_seconds = 0, 0.0

    def _add_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        self.tables.add_rows(name, rows)

    def _add_scalars(self, seed: int, scalars: dict[str, float]) -> None:
        self.tables.add_scalars(seed, self.step, scalars)
        if self.mirror:
            self.mirror(seed, self.step, scalars)

    def save(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        self._write(items, replay, fingerprints)
        self.saved_step, self._saved_at = self.step, time.monotonic()

    def _write(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        metadata: dict[str, Any] = asdict(self.metadata) | {
            "fingerprints": fingerprints,
            **self.tables.mark(),
            "seconds": time.monotonic() - self._origin,
        }
        checkpoint = Checkpoint(self.step, items, metadata, replay)
        self.folder.checkpoints.save(checkpoint, self.score, self.evaluated)
        self.metadata = replace(self.metadata, **metadata)

    def after_save(self) -> None:
        self._add_fingerprints()
        self.write_summary("stopped")  # True if the process were killed now.
        self.folder.checkpoints.prune(self.config.keep_checkpoints)
        if time.monotonic() - self._drawn_at > SECONDS_BETWEEN_CURVES:
            self.draw()

    def _add_fingerprints(self) -> None:
        pairs = zip(self.config.seeds, self.metadata.fingerprints, strict=True)
        self._add_rows(tables.FINGERPRINTS, [(seed, self.step, value) for seed, value in pairs])

    def draw(self) -> None:
        try:
            self._draw()
        except (KeyError, ValueError) as error:
            warnings.warn(f"no curve is drawn, as a table was changed: {error}", stacklevel=2)
        self._drawn_at = time.monotonic()

    def write_summary(self, status: str, **more: Any) -> None:
        steps = self.step * len(self.config.seeds)
        summary = {
            "status": status,
            "steps": self.step,
            "seconds": round(time.monotonic() - self._origin, 3),
            "steps_per_second": round(steps / self.metadata.training_seconds, 1) if steps else 0.0,
        }
        write_json(self.folder.path / "summary.json", summary | self._summary() | more)

    def _summary(self) -> dict[str, Any]:
        pairs = zip(self.config.seeds, self.metadata.fingerprints, strict=True)
        return {"seeds": {str(seed): {"fingerprint": value} for seed, value in pairs}}


def resume_together(loggers: Mapping[int, Logger]) -> dict[int, Checkpoint]:
    """Takes the loggers to the newest step at which all can go on. A new run has no checkpoints."""
    folders = [logger.folder for logger in loggers.values()]
    # Fingerprints follow their checkpoint, so without any, at most the first save was under way.
    if not all(x.checkpoints.steps() for x in folders) and not any(
        tables.read_fingerprints(x.path) for x in folders
    ):
        return {}
    found: dict[int, Checkpoint] = {}
    while len(steps := {checkpoint.step for checkpoint in found.values()}) != 1:
        step = min(steps, default=float("inf"))
        found = {point: logger.newest_checkpoint(step) for point, logger in loggers.items()}
    for point, logger in loggers.items():
        logger.go_on_from(found[point])
    return found
