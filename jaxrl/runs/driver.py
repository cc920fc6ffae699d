"""The host's loop: one compiled update at a time, with the I/O in between."""

import contextlib
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrl.config.changes import Point
from jaxrl.errors import RunError
from jaxrl.runs import hosts
from jaxrl.runs.display import progress_bar, say
from jaxrl.runs.journal import Journal
from jaxrl.runs.signals import StopRequest
from jaxrl.runs.weights_and_biases import mirrored


class Driver(ABC):
    """Its journals advance together."""

    title: str

    def __init__(self, journals: Sequence[Journal], stop: StopRequest) -> None:
        self.journals, self.leader, self.stop = journals, journals[0], stop

    @abstractmethod
    def _update(self) -> None: ...

    @abstractmethod
    def _evaluate_if_due(self) -> None: ...

    @abstractmethod
    def _status(self) -> str | None:
        """For the progress bar."""

    @abstractmethod
    def _write(self) -> None:
        """Saves a checkpoint through each journal."""

    def drive(self) -> None:
        """Returns at the run's end. After a signal it saves, and then raises."""
        try:
            with contextlib.ExitStack() as mirrors:
                for journal in self.journals if hosts.leads() else []:
                    journal.mirror = mirrors.enter_context(mirrored(journal.folder, journal.config))
                self._train()
        except (KeyboardInterrupt, SystemExit):
            if self.stop.signal:
                self._conclude("stopped")
            raise
        self._conclude("finished")

    def _complete(self) -> bool:
        return all(journal.complete for journal in self.journals)

    def _train(self) -> None:
        config, journals = self.leader.config, self.journals
        total = config.num_updates * config.steps_per_update
        copies = len(journals) * len(config.seeds)
        with progress_bar(self.title, done=self.leader.step, copies=copies) as bar:
            self._evaluate_if_due()
            while not self._complete():
                mine = any(journal.checkpoint_due for journal in journals)
                due, self.stop.signal = hosts.largest(mine, self.stop.heard)
                if due:
                    self._save()
                self.stop.check()
                self._update()
                for journal in journals if self._complete() else []:
                    journal.add_metrics()
                bar.show(self.leader.step, total, self._status())
                self._evaluate_if_due()

    def _save(self) -> None:
        if self.leader.step == self.leader.saved_step:
            return
        self._write()
        # Only now may old checkpoints go: the folders of a sweep must always share a step.
        for journal in self.journals:
            journal.after_save()

    def _conclude(self, status: str) -> None:
        self._save()
        for journal in self.journals:
            journal.draw()
            journal.write_summary(status)
        hosts.wait()


def check_finite(journal: Journal, finite: dict[str, np.ndarray]) -> None:
    for what, by_seed in finite.items():
        if not by_seed.all():
            seed = journal.config.seeds[np.argmin(by_seed)]
            step = journal.step + journal.config.steps_per_update
            raise RunError(
                f"{what} is not finite for seed {seed} at step {step} of {journal.folder.path}"
            )


@contextlib.contextmanager
def under_way(
    journals: Sequence[Journal], metric_names: list[str], sweep: list[Point], devices: int
) -> Iterator[None]:
    """Notes the start in each folder and, unless the run finishes, how it ended."""
    try:
        for journal in journals if hosts.leads() else []:
            journal.folder.note_start(journal.config, sweep, journal.step, devices)
            journal.open(metric_names)
            verb = f"resuming from step {journal.step:,}" if journal.step else "starting"
            say(f"{verb} in {journal.folder.path}")
        yield
    except (KeyboardInterrupt, SystemExit):
        for journal in journals:
            say(
                f"stopped at step {journal.saved_step:,}; "
                f"go on with: jaxrl resume {shlex.quote(str(journal.folder.path))}"
            )
        raise
    except Exception as error:
        for journal in journals:
            with contextlib.suppress(OSError):
                if (journal.folder.path / "config.toml").exists():
                    journal.write_summary("failed", error=str(error))
        if hasattr(error, "__notes__"):  # It is from the user's environment: show where.
            raise
        if isinstance(error, OSError) and error.errno:
            raise RunError(f"the run cannot go on: {error}; its checkpoints are kept") from error
        if hosts.lost_one(error):
            raise RunError("another of the run's processes has gone; resume them all") from error
        raise
