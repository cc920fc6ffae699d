"""What the host keeps track of for one folder, and when it writes it down."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from jaxrl.envs import duel
from jaxrl.episodes import Episodes
from jaxrl.runs import logs
from jaxrl.runs.arrays import Items
from jaxrl.runs.checkpoints import Checkpoint
from jaxrl.runs.curve import draw_curve
from jaxrl.runs.examiner import Exam
from jaxrl.runs.files import write_json
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.slices import Slices
from jaxrl.runs.weights_and_biases import Mirror
from jaxrl.runs.win_rates import draw_win_rates
from jaxrl.settings import Config

RECENT_EPISODES = 20
SECONDS_BETWEEN_CURVES = 60


@dataclass
class Notes:
    """Saved with each checkpoint. The lists have an item for each seed."""

    recent: list[list[float]]
    reached_target: list[bool]
    fingerprints: list[str | None]
    lengths: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    training_seconds: float = 0.0
    evaluation_due: bool = False
    # Since the last row of metrics:
    window_sums: dict[str, list[float]] = field(default_factory=dict)
    window_counts: dict[str, list[int]] = field(default_factory=dict)  # Of sums over episodes.
    window_updates: int = 0
    window_seconds: float = 0.0

    def window_means(self, lane: int) -> dict[str, float]:
        counts = dict.fromkeys(sorted(self.window_sums), self.window_updates)
        counts |= {name: by_seed[lane] for name, by_seed in self.window_counts.items()}
        return {name: self.window_sums[name][lane] / n for name, n in counts.items() if n}


def _number(value: float) -> str:
    """The shortest text that reads back as the same float32."""
    return str(np.float32(value))


def _add_to(totals: dict[str, list[Any]], name: str, values: np.ndarray) -> None:
    totals[name] = np.add(totals.get(name, 0), values).tolist()


class Journal:
    def __init__(
        self, folder: RunFolder, config: Config, checkpoint: Checkpoint | None, started: float
    ) -> None:
        self.folder, self.config = folder, config
        self.logs = logs.Logs(folder.path, config.seeds, duel.has_pool(config.env))
        self.mirror: Mirror | None = None
        count = len(config.seeds)
        fresh = Notes([[] for _ in range(count)], [False] * count, [None] * count)
        self.notes = Notes(**checkpoint.notes) if checkpoint else fresh
        self.step = self.saved_step = checkpoint.step if checkpoint else 0
        self._origin = started - self.notes.seconds
        self._saved_at = self._drawn_at = time.monotonic()
        self.logs.check_reaches(self.notes.lengths)

    def open(self, metric_names: list[str]) -> None:
        """Puts the folder back as it was just after the checkpoint."""
        self.write_summary("stopped")
        self.logs.rewind(self.notes.lengths, metric_names)
        if self.step:
            self._add_fingerprints()
        self.folder.checkpoints.set_aside_after(self.step)

    @property
    def recent_return(self) -> float | None:
        """Averaged over the seeds, once each has finished an episode."""
        return fmean(map(fmean, self.notes.recent)) if all(self.notes.recent) else None

    @property
    def complete(self) -> bool:
        return self.step >= self.config.total_steps or all(self.notes.reached_target)

    @property
    def checkpoint_due(self) -> bool:
        every = self.config.checkpoint_every
        overdue = time.monotonic() - self._saved_at >= self.config.checkpoint_seconds
        return overdue or self.step // every > self.saved_step // every

    def add_update(
        self, metrics: dict[str, np.ndarray], episodes: Episodes, seconds: float
    ) -> None:
        """Takes arrays that lead with the seed."""
        self._add_episodes(episodes)
        self.step += self.config.steps_per_update
        notes = self.notes
        for name, values in metrics.items():
            _add_to(notes.window_sums, name, values.astype(float))
        for name, figure in (episodes.figures or {}).items():
            _add_to(notes.window_sums, name, np.nansum(figure, (1, 2), float))
            _add_to(notes.window_counts, name, np.isfinite(figure).sum((1, 2)))
        notes.window_updates += 1
        notes.window_seconds += seconds
        notes.training_seconds += seconds
        if self._just_passed(self.config.log_every):
            self.add_metrics()
        notes.evaluation_due = self._just_passed(self.config.eval_every)

    def _just_passed(self, interval: int) -> bool:
        return interval > 0 and self.step % interval < self.config.steps_per_update

    def _add_episodes(self, episodes: Episodes) -> None:
        rows, target = [], self.config.target_return
        for t, lane, env in np.argwhere(episodes.finished.swapaxes(0, 1)).tolist():
            score, length = float(episodes.score[lane, t, env]), int(episodes.length[lane, t, env])
            step = self.step + (t + 1) * self.config.env.num_envs
            rows.append((self.config.seeds[lane], step, _number(score), length))
            recent = self.notes.recent[lane] = [*self.notes.recent[lane], score][-RECENT_EPISODES:]
            if target is not None and len(recent) == RECENT_EPISODES and fmean(recent) >= target:
                self.notes.reached_target[lane] = True
        if rows:
            self._add_rows(logs.EPISODES, rows)

    def add_metrics(self) -> None:
        """A row for each seed, of means over the updates since the last one."""
        notes, seeds = self.notes, self.config.seeds
        if not notes.window_updates:
            return
        rate = (
            notes.window_updates * self.config.steps_per_update * len(seeds) / notes.window_seconds
        )
        rows, seconds = [], f"{time.monotonic() - self._origin:.3f}"
        for lane, seed in enumerate(seeds):
            means = notes.window_means(lane)
            cells = [_number(means[x]) if x in means else "" for x in sorted(notes.window_sums)]
            rows.append((seed, self.step, seconds, f"{rate:.1f}", *cells))
            if notes.recent[lane]:
                means["recent_return"] = fmean(notes.recent[lane])
            self._add_scalars(seed, means | {"steps_per_second": rate})
        self._add_rows(logs.METRICS, rows)
        notes.window_sums, notes.window_counts = {}, {}
        notes.window_updates, notes.window_seconds = 0, 0.0

    def _add_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        self.logs.add_rows(name, rows)

    def _add_scalars(self, seed: int, scalars: dict[str, float]) -> None:
        self.logs.add_scalars(seed, self.step, scalars)
        if self.mirror:
            self.mirror(seed, self.step, scalars)

    def add_exams(self, by_seed: list[Exam]) -> None:
        for seed, (episodes, validation) in zip(self.config.seeds, by_seed, strict=True):
            rows = [(seed, self.step, _number(score), length) for score, length in episodes]
            self._add_rows(logs.EVALUATIONS, rows)
            scalars = {"evaluation_return": fmean(episode.score for episode in episodes)}
            for opponent, (left, right) in validation.items():
                sides = [("left", *left), ("right", *right)][: 1 + any(right)]
                self._add_rows(logs.VALIDATION, [(seed, self.step, opponent, *x) for x in sides])
                both = left.plus(right)
                scalars[f"validation/{opponent}"] = both.wins / sum(both)
            self._add_scalars(seed, scalars)
        self.notes.evaluation_due = False

    def save(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        self._write(items, replay, fingerprints)
        self.saved_step, self._saved_at = self.step, time.monotonic()

    def _write(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        notes: dict[str, Any] = asdict(self.notes) | {
            "fingerprints": fingerprints,
            "lengths": self.logs.mark(),
            "seconds": time.monotonic() - self._origin,
        }
        checkpoint = Checkpoint(self.step, items, notes, replay)
        self.folder.checkpoints.save(checkpoint, self.recent_return)
        self.notes = Notes(**notes)

    def after_save(self) -> None:
        self._add_fingerprints()
        self.write_summary("stopped")  # True if the process were killed now.
        self.folder.checkpoints.prune(self.config.keep_checkpoints)
        if time.monotonic() - self._drawn_at > SECONDS_BETWEEN_CURVES:
            self.draw()

    def _add_fingerprints(self) -> None:
        pairs = zip(self.config.seeds, self.notes.fingerprints, strict=True)
        self._add_rows(logs.FINGERPRINTS, [(seed, self.step, value) for seed, value in pairs])

    def draw(self) -> None:
        draw_curve(self.folder.path, f"{self.config.label} on {self.config.env.id}")
        if duel.has_pool(self.config.env):
            draw_win_rates(self.folder.path)
        self._drawn_at = time.monotonic()

    def write_summary(self, status: str, **more: Any) -> None:
        notes = self.notes
        seeds = zip(self.config.seeds, notes.recent, notes.fingerprints, strict=True)
        steps = self.step * len(self.config.seeds)
        summary = {
            "status": status,
            "steps": self.step,
            "seconds": round(time.monotonic() - self._origin, 3),
            "steps_per_second": round(steps / notes.training_seconds, 1) if steps else 0.0,
            "reached_target": all(notes.reached_target),
            "seeds": {
                str(seed): {
                    "recent_return": fmean(recent) if recent else None,
                    "fingerprint": value,
                }
                for seed, recent, value in seeds
            },
        }
        write_json(self.folder.path / "summary.json", summary | more)
