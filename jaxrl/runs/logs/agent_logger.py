"""The logger of an agent's training: it also keeps the episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from jaxrl.core.extension import Hooks
from jaxrl.core.settings import Config
from jaxrl.core.types import GameIdentity
from jaxrl.runs.devices.programs import chunk_length
from jaxrl.runs.evaluator import Evaluation
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs import tables
from jaxrl.runs.logs.curve import draw_curve
from jaxrl.runs.logs.logger import Logger, Metadata, add_to
from jaxrl.runs.storage.arrays import Items
from jaxrl.runs.storage.slices import Slices
from jaxrl.training.episodes import Episodes

RECENT_EPISODES = 20


@dataclass(kw_only=True)
class AgentMetadata(Metadata):
    recent: list[list[float]]
    reached_target: list[bool]
    evaluated_step: int = 0
    evaluation_returns: list[float] = field(default_factory=list)  # The last one's means.
    best_evaluation: float | None = None


class AgentLogger(Logger):
    config: Config
    metadata: AgentMetadata

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        metric_names: Sequence[str],
        started: float,
        hooks: Sequence[Hooks],
        game: GameIdentity | None,
    ) -> None:
        self._validations = [x.validation for x in hooks if x.validation]
        self.hooks, self.game = hooks, game
        super().__init__(folder, config, metric_names, started)

    def _first_metadata(self) -> AgentMetadata:
        count = len(self.config.seeds)
        recent: list[list[float]] = [[] for _ in range(count)]
        return AgentMetadata([None] * count, recent=recent, reached_target=[False] * count)

    def _columns(self) -> dict[str, tables.Columns]:
        columns = dict.fromkeys([tables.EPISODES, tables.EVALUATIONS], tables.EPISODE_COLUMNS)
        return {
            **columns,
            **{x.table: {**tables.SEED_AND_STEP, **x.columns} for x in self._validations},
        }

    @property
    def evaluated(self) -> bool:
        return self.metadata.evaluated_step == self.step > 0

    @property
    def evaluation_due(self) -> bool:
        scheduled = self.metadata.evaluation_due and self.step >= self.config.eval_starts
        return scheduled or bool(self.config.eval_every and self.complete and not self.evaluated)

    @property
    def score(self) -> float | None:
        """In a run that evaluates, only weights that were evaluated have one."""
        if not self.config.eval_every:
            return self.recent_return
        return fmean(self.metadata.evaluation_returns) if self.evaluated else None

    @property
    def checkpoint_due(self) -> bool:
        return super().checkpoint_due or (
            self.evaluated and self.score == self.metadata.best_evaluation
        )

    @property
    def recent_return(self) -> float | None:
        """The recent return, averaged over the seeds once each has finished an episode."""
        return fmean(map(fmean, self.metadata.recent)) if all(self.metadata.recent) else None

    @property
    def complete(self) -> bool:
        """Training's target is looked at only where the config ends a chunk."""
        chunk_ends = self.step % (chunk_length(self.config) * self.config.steps_per_update) == 0
        looked = chunk_ends or self.config.target_by == "evaluation"
        return super().complete or (looked and all(self.metadata.reached_target))

    def add_episodes(self, episodes: Episodes) -> None:
        """Takes arrays that lead with the seed and update, before `add_updates` counts them."""
        for name, figure in (episodes.figures or {}).items():
            add_to(self.metadata.window_sums, name, np.nansum(figure, (2, 3), float))
            add_to(self.metadata.window_counts, name, np.isfinite(figure).sum((2, 3)))
        finished, scores, lengths = (x.reshape(len(x), -1, x.shape[-1]) for x in episodes[:3])
        rows = []
        target = self.config.target_return if self.config.target_by == "training" else None
        for t, replica, env in np.argwhere(finished.swapaxes(0, 1)).tolist():
            score, length = float(scores[replica, t, env]), int(lengths[replica, t, env])
            step = self.step + (t + 1) * self.config.env.num_envs
            rows.append((self.config.seeds[replica], step, score, length))
            recent = self.metadata.recent[replica] = [*self.metadata.recent[replica], score][
                -RECENT_EPISODES:
            ]
            if target is not None and len(recent) == RECENT_EPISODES and fmean(recent) >= target:
                self.metadata.reached_target[replica] = True
        if rows:
            self._add_rows(tables.EPISODES, rows)

    def add_evaluations(self, by_seed: list[Evaluation]) -> None:
        for seed, (episodes, validations) in zip(self.config.seeds, by_seed, strict=True):
            rows = [(seed, self.step, score, length) for score, length in episodes]
            self._add_rows(tables.EVALUATIONS, rows)
            scalars = {"evaluation_return": fmean(episode.score for episode in episodes)}
            for table, (more_rows, more_scalars) in validations.items():
                self._add_rows(table, [(seed, self.step, *row) for row in more_rows])
                scalars |= more_scalars
            self._add_scalars(seed, scalars)
        self._note_evaluation([fmean(x.score for x in each.episodes) for each in by_seed])

    def _note_evaluation(self, means: list[float]) -> None:
        metadata, target, best = (
            self.metadata,
            self.config.target_return,
            self.metadata.best_evaluation,
        )
        metadata.evaluation_due = False
        metadata.evaluated_step, metadata.evaluation_returns = self.step, means
        metadata.best_evaluation = fmean(means) if best is None else max(best, fmean(means))
        if target is not None and self.config.target_by == "evaluation":
            metadata.reached_target = [mean >= target for mean in means]
        if self.saved_step == self.step:  # It was saved when a signal cut this evaluation short.
            self._rescore()

    def _rescore(self) -> None:
        self.folder.checkpoints.rescore(self.step, self.score)

    def _recent(self, replica: int) -> dict[str, float]:
        return {"recent_return": fmean(x)} if (x := self.metadata.recent[replica]) else {}

    def _draw(self) -> None:
        draw_curve(self.folder.path, self.config.title, self.tables.marks.get(tables.EPISODES))
        for validation in self._validations:
            validation.draw(self.folder.path)

    def _summary(self) -> dict[str, Any]:
        summary = super()._summary()
        for replica, result in enumerate(summary["seeds"].values()):
            result["recent_return"] = self._recent(replica).get("recent_return")
            if self.evaluated:
                result["evaluation_return"] = self.metadata.evaluation_returns[replica]
        # The marks are for a report to check the tables by.
        return {
            "reached_target": all(self.metadata.reached_target),
            "episodes_mark": self.tables.marks.get(tables.EPISODES),
            "evaluations_mark": self.tables.marks.get(tables.EVALUATIONS),
        } | summary


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


class SecondaryHostLogger(AgentLogger):
    """On every host but the first: it keeps the same count, and writes nothing."""

    open = after_save = draw = write_summary = _add_rows = _add_scalars = _rescore = _nothing

    def _write(self, items: Items, replay: Slices, fingerprints: list[str]) -> None:
        for read in replay:  # Gathering a slice takes every host.
            read()
