"""The journal of an agent's training: it also keeps the episodes."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from jaxrl.envs import duel
from jaxrl.episodes import Episodes
from jaxrl.runs import logs
from jaxrl.runs.curve import draw_curve
from jaxrl.runs.examiner import Exam
from jaxrl.runs.journal import Journal, Notes, add_to, number
from jaxrl.runs.win_rates import draw_win_rates
from jaxrl.settings import Config

RECENT_EPISODES = 20


@dataclass(kw_only=True)
class AgentNotes(Notes):
    recent: list[list[float]]
    reached_target: list[bool]


class AgentJournal(Journal):
    config: Config
    notes: AgentNotes

    def _first_notes(self) -> AgentNotes:
        count = len(self.config.seeds)
        recent: list[list[float]] = [[] for _ in range(count)]
        return AgentNotes([None] * count, recent=recent, reached_target=[False] * count)

    def _columns(self) -> dict[str, tuple[str, ...]]:
        columns = dict.fromkeys([logs.EPISODES, logs.EVALUATIONS], logs.EPISODE_COLUMNS)
        matches = {logs.VALIDATION: logs.VALIDATION_COLUMNS}
        return {**columns, **(matches if duel.has_pool(self.config.env) else {})}

    @property
    def score(self) -> float | None:
        """The recent return, averaged over the seeds once each has finished an episode."""
        return fmean(map(fmean, self.notes.recent)) if all(self.notes.recent) else None

    @property
    def complete(self) -> bool:
        return super().complete or all(self.notes.reached_target)

    def add_episodes(self, episodes: Episodes) -> None:
        """Takes arrays that lead with the seed, before `add_update` counts their steps."""
        for name, figure in (episodes.figures or {}).items():
            add_to(self.notes.window_sums, name, np.nansum(figure, (1, 2), float))
            add_to(self.notes.window_counts, name, np.isfinite(figure).sum((1, 2)))
        rows, target = [], self.config.target_return
        for t, lane, env in np.argwhere(episodes.finished.swapaxes(0, 1)).tolist():
            score, length = float(episodes.score[lane, t, env]), int(episodes.length[lane, t, env])
            step = self.step + (t + 1) * self.config.env.num_envs
            rows.append((self.config.seeds[lane], step, number(score), length))
            recent = self.notes.recent[lane] = [*self.notes.recent[lane], score][-RECENT_EPISODES:]
            if target is not None and len(recent) == RECENT_EPISODES and fmean(recent) >= target:
                self.notes.reached_target[lane] = True
        if rows:
            self._add_rows(logs.EPISODES, rows)

    def add_exams(self, by_seed: list[Exam]) -> None:
        for seed, (episodes, validation) in zip(self.config.seeds, by_seed, strict=True):
            rows = [(seed, self.step, number(score), length) for score, length in episodes]
            self._add_rows(logs.EVALUATIONS, rows)
            scalars = {"evaluation_return": fmean(episode.score for episode in episodes)}
            for opponent, (left, right) in validation.items():
                sides = [("left", *left), ("right", *right)][: 1 + any(right)]
                self._add_rows(logs.VALIDATION, [(seed, self.step, opponent, *x) for x in sides])
                both = left.plus(right)
                scalars[f"validation/{opponent}"] = both.wins / sum(both)
            self._add_scalars(seed, scalars)
        self.notes.evaluation_due = False

    def _recent(self, lane: int) -> dict[str, float]:
        return {"recent_return": fmean(x)} if (x := self.notes.recent[lane]) else {}

    def _draw(self) -> None:
        draw_curve(self.folder.path, self.config.title)
        if duel.has_pool(self.config.env):
            draw_win_rates(self.folder.path)

    def _summary(self) -> dict[str, Any]:
        summary = super()._summary()
        for lane, result in enumerate(summary["seeds"].values()):
            result["recent_return"] = self._recent(lane).get("recent_return")
        return {"reached_target": all(self.notes.reached_target)} | summary
