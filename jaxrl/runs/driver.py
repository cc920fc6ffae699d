"""The host's loop: a chunk of compiled updates at a time, with the I/O in between."""

import contextlib
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxrl.core.errors import RunError
from jaxrl.runs.logs.logger import Logger
from jaxrl.runs.logs.weights_and_biases import mirrored
from jaxrl.runs.process import hosts
from jaxrl.runs.process.display import progress_bar, say
from jaxrl.runs.process.signals import StopRequest
from jaxrl.runs.requests import Request


class Driver(ABC):
    """Its loggers advance together."""

    title: str

    def __init__(self, loggers: Sequence[Logger], stop: StopRequest) -> None:
        self.loggers, self.stop = loggers, stop
        self.asked_to_stop = False  # By the user's callback.

    @property
    def leader(self) -> Logger:
        return self.loggers[0]

    @abstractmethod
    def _update(self) -> None: ...

    @abstractmethod
    def _evaluate_if_due(self) -> None: ...

    @abstractmethod
    def _status(self) -> str | None:
        """For the progress bar."""

    @abstractmethod
    def _write(self) -> None:
        """Saves a checkpoint through each logger."""

    def drive(self) -> None:
        """Returns at the run's end. After a signal it saves, and then raises."""
        try:
            with contextlib.ExitStack() as mirrors:
                for logger in self.loggers if hosts.leads() else []:
                    logger.mirror = mirrors.enter_context(mirrored(logger.folder, logger.config))
                self._train()
        except (KeyboardInterrupt, SystemExit):
            if self.stop.signal:
                self._conclude("stopped", self.loggers)
            raise
        self._conclude("finished" if self._complete() else "stopped", self.loggers)

    def _complete(self) -> bool:
        return all(logger.complete for logger in self.loggers)

    def _train(self) -> None:
        config = self.leader.config
        total = config.num_updates * config.steps_per_update
        copies = len(self.loggers) * len(config.seeds)
        with progress_bar(self.title, done=self.leader.step, copies=copies) as bar:
            self._evaluate_if_due()
            self._finish_early()
            while not self._complete():
                mine = any(logger.checkpoint_due for logger in self.loggers)
                due, self.stop.signal, asked = hosts.largest(
                    mine, self.stop.heard, self.asked_to_stop
                )
                if asked:
                    return
                if due:
                    self._save()
                self.stop.check()
                self._update()
                for logger in self.loggers:
                    if logger.complete:
                        logger.add_metrics()
                bar.show(self.leader.step, total, self._status())
                self._evaluate_if_due()
                self._finish_early()
            for logger in self.loggers:  # An evaluation may have ended the run.
                logger.add_metrics()

    def _finish_early(self) -> None:
        """A point of a sweep that has reached its target ends here, and the others go on."""
        done = [logger for logger in self.loggers if logger.complete]
        if done and not self._complete():
            for logger in done:
                logger.add_metrics()
            self._conclude("finished", done)
            self.loggers = [logger for logger in self.loggers if logger not in done]

    def _save(self) -> None:
        if self.leader.step == self.leader.saved_step:
            return
        self._write()
        # Only now may old checkpoints go: the folders of a sweep must always share a step.
        for logger in self.loggers:
            logger.after_save()

    def _conclude(self, status: str, loggers: Sequence[Logger]) -> None:
        self._save()
        for logger in loggers:
            logger.draw()
            logger.write_summary(status)
        hosts.wait()


def check_finite(
    logger: Logger, metrics: dict[str, np.ndarray], finite_weights: np.ndarray, count: int
) -> None:
    """Takes the metrics of each seed and update, and whether each seed's last weights are."""
    faults = np.zeros((len(finite_weights), count), bool)
    for loss in (x for name, x in metrics.items() if "loss" in name):
        faults |= ~np.isfinite(loss)
    what = "a loss" if faults.any() else "a weight"
    faults[:, -1] |= ~finite_weights
    for update, replica in np.argwhere(faults.T)[:1]:
        step = logger.step + (update + 1) * logger.config.steps_per_update
        raise RunError(
            f"{what} is not finite for seed {logger.config.seeds[replica]} at step {step} of "
            f"{logger.folder.path}"
        )


@contextlib.contextmanager
def under_way(loggers: Sequence[Logger], request: Request, devices: int) -> Iterator[None]:
    """Records the start in each folder and, unless the run finishes, how it ended."""
    try:
        for logger in loggers if hosts.leads() else []:
            logger.folder.note_start(
                logger.config,
                request.sweep,
                request.code,
                logger.step,
                devices,
                logger.hooks,
                logger.game,
            )
            logger.open()
            verb = f"resuming from step {logger.step:,}" if logger.step else "starting"
            say(f"{verb} in {logger.folder.path}")
        yield
    except (KeyboardInterrupt, SystemExit):
        path = loggers[0].folder.path.parent if len(loggers) > 1 else loggers[0].folder.path
        say(
            f"stopped at step {max(x.saved_step for x in loggers):,}; "
            f"go on with: jaxrl resume {shlex.quote(str(path))}"
        )
        raise
    except Exception as error:
        for logger in loggers:
            with contextlib.suppress(OSError):
                unfinished = not logger.folder.is_finished(logger.config)
                if unfinished and (logger.folder.path / "config.toml").exists():
                    logger.write_summary("failed", error=str(error))
        if hasattr(error, "__notes__"):  # It is from the user's environment: show where.
            raise
        if isinstance(error, OSError) and error.errno:
            raise RunError(f"the run cannot go on: {error}; its checkpoints are kept") from error
        if hosts.several() and type(error) in (jax.errors.JaxRuntimeError, ValueError):
            raise RunError(
                "a step failed, most likely because another of the run's processes has gone; "
                f"resume them all: {error}"
            ) from error
        raise
