"""The host's loop for an agent: updates of all its lanes, and their evaluations."""

import contextlib
import time
from functools import partial
from statistics import fmean

from jaxrl.runs.agent_journal import AgentJournal
from jaxrl.runs.arrays import lane
from jaxrl.runs.driver import Driver, check_finite
from jaxrl.runs.examiner import Examiner
from jaxrl.runs.lanes import Lanes
from jaxrl.runs.signals import StopRequest
from jaxrl.types import TrainState


class AgentDriver(Driver):
    """Trains the lanes for a journal at each point of a sweep, or for an ordinary run's one."""

    title = "training"

    def __init__(
        self, lanes: Lanes, points: dict[int, AgentJournal], state: TrainState, stop: StopRequest
    ) -> None:
        super().__init__(list(points.values()), stop)
        self.lanes, self.points, self.state = lanes, points, state
        self._examiners: dict[int, Examiner] = {}

    def drive(self) -> None:
        try:
            super().drive()
        finally:
            with contextlib.suppress(RuntimeError):  # A failed update has used up the state.
                self.lanes.close(self.state)

    def _update(self) -> None:
        began = time.monotonic()
        self.state, report = self.lanes.advance(self.state)
        seconds = time.monotonic() - began
        reports = {point: self.lanes.of_point(report, point) for point in self.points}
        for point, journal in self.points.items():
            check_finite(journal, reports[point].finite)
        for point, journal in self.points.items():
            journal.add_episodes(reports[point].episodes)
            journal.add_update(reports[point].metrics, seconds)

    def _status(self) -> str | None:
        scores = [x for journal in self.journals if (x := journal.score) is not None]
        return f"score {fmean(scores):.1f}" if scores else None

    def _evaluate_if_due(self) -> None:
        for point, journal in self.points.items():
            if not journal.notes.evaluation_due:
                continue
            if point not in self._examiners:
                self._examiners[point] = Examiner(journal.config, self.lanes.loop.config._players)
            examine = partial(self._examiners[point].examine, spectator=self._check_stop)
            states = self.lanes.of_point(self.lanes.whole(self.state), point)
            seeds = range(len(journal.config.seeds))
            journal.add_exams([examine(lane(states, index), journal.step) for index in seeds])

    def _check_stop(self, *seen: object) -> None:
        self.stop.check()

    def _write(self) -> None:
        items = self.lanes.pack(self.state)
        for point, journal in self.points.items():
            fingerprints = self.lanes.fingerprints(self.state, point)
            replay = self.lanes.replay(self.state, point)
            journal.save(self.lanes.of_point(items, point), replay, fingerprints)
