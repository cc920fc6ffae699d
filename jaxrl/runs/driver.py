"""The host's loop: one compiled update at a time, with the I/O in between."""

import contextlib
import time
from functools import partial
from statistics import fmean

import numpy as np

from jaxrl.errors import RunError
from jaxrl.runs import hosts
from jaxrl.runs.arrays import lane
from jaxrl.runs.display import progress_bar
from jaxrl.runs.examiner import Examiner
from jaxrl.runs.journal import Journal
from jaxrl.runs.lanes import Lanes, Report
from jaxrl.runs.signals import StopRequest
from jaxrl.types import TrainState


class Driver:
    """Trains the lanes for a journal at each point of a sweep, or for an ordinary run's one."""

    def __init__(
        self, lanes: Lanes, journals: dict[int, Journal], state: TrainState, stop: StopRequest
    ) -> None:
        self.lanes, self.journals, self.state, self.stop = lanes, journals, state, stop
        self.leader = next(iter(journals.values()))
        self._examiners: dict[int, Examiner] = {}

    def drive(self) -> None:
        """Returns at the run's end. After a signal it saves, and then raises."""
        try:
            self._train()
        except (KeyboardInterrupt, SystemExit):
            if self.stop.signal:
                self._conclude("stopped")
            raise
        else:
            self._conclude("finished")
        finally:
            with contextlib.suppress(RuntimeError):  # A failed update has used up the state.
                self.lanes.close(self.state)

    def _train(self) -> None:
        config, journals = self.lanes.config, self.journals.values()
        total = config.num_updates * config.steps_per_update
        copies = len(journals) * len(config.seeds)
        with progress_bar("training", done=self.leader.step, copies=copies) as bar:
            self._evaluate_if_due()
            while not all(journal.complete for journal in journals):
                mine = any(journal.checkpoint_due for journal in journals)
                due, self.stop.signal = hosts.largest(mine, self.stop.heard)
                if due:
                    self._save()
                self.stop.check()
                self._update()
                scores = [x for journal in journals if (x := journal.recent_return) is not None]
                bar.show(self.leader.step, total, fmean(scores) if scores else None)
                self._evaluate_if_due()

    def _update(self) -> None:
        began = time.monotonic()
        self.state, report = self.lanes.advance(self.state)
        seconds = time.monotonic() - began
        reports = {point: self.lanes.of_point(report, point) for point in self.journals}
        for point, journal in self.journals.items():
            _check_finite(journal, reports[point])
        for point, journal in self.journals.items():
            journal.add_update(reports[point].metrics, reports[point].episodes, seconds)
        if all(journal.complete for journal in self.journals.values()):
            for journal in self.journals.values():
                journal.add_metrics()

    def _evaluate_if_due(self) -> None:
        for point, journal in self.journals.items():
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

    def _save(self) -> None:
        if self.leader.step == self.leader.saved_step:
            return
        items = self.lanes.pack(self.state)
        for point, journal in self.journals.items():
            fingerprints = self.lanes.fingerprints(self.state, point)
            replay = self.lanes.replay(self.state, point)
            journal.save(self.lanes.of_point(items, point), replay, fingerprints)
        # Only now may old checkpoints go: the folders of a sweep must always share a step.
        for journal in self.journals.values():
            journal.after_save()

    def _conclude(self, status: str) -> None:
        self._save()
        for journal in self.journals.values():
            journal.draw()
            journal.write_summary(status)
        hosts.wait()


def _check_finite(journal: Journal, report: Report) -> None:
    for what, finite in report.finite.items():
        if not finite.all():
            seed = journal.config.seeds[np.argmin(finite)]
            step = journal.step + journal.config.steps_per_update
            raise RunError(
                f"{what} is not finite for seed {seed} at step {step} of {journal.folder.path}"
            )
