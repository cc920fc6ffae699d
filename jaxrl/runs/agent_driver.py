"""The host's loop for an agent: updates of all its replicas, and their evaluations."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.core.types import TrainState
from jaxrl.runs.devices.replicas import Replicas, Report
from jaxrl.runs.driver import Driver, check_finite
from jaxrl.runs.evaluator import RunEvaluator
from jaxrl.runs.logs.agent_logger import AgentLogger
from jaxrl.runs.process.signals import StopRequest
from jaxrl.runs.storage.arrays import replica
from jaxrl.training.episodes import episode_metrics

Callback = Callable[[dict[str, Any]], Any]
_episode_metrics = jax.jit(jax.vmap(episode_metrics))


class Listeners(NamedTuple):
    """Either may return True to save and stop."""

    callback: Callback | None = None  # The user's, which hears each update's metrics.
    progress: Callable[[int], bool | None] | None = None  # Hears the step now and then.


class AgentDriver(Driver):
    """Trains the replicas for a logger at each point of a sweep, or for an ordinary run's one."""

    title = "training"

    def __init__(
        self,
        replicas: Replicas,
        points: dict[int, AgentLogger],
        state: TrainState,
        stop: StopRequest,
        listeners: Listeners,
    ) -> None:
        super().__init__(list(points.values()), stop)
        self.replicas, self._points, self.state = replicas, points, state
        self._listeners = listeners
        self._evaluators: dict[int, RunEvaluator] = {}

    @property
    def points(self) -> dict[int, AgentLogger]:
        """Those that still train."""
        return {point: logger for point, logger in self._points.items() if logger in self.loggers}

    def drive(self) -> None:
        try:
            super().drive()
        finally:
            with contextlib.suppress(RuntimeError):  # A failed update has used up the state.
                self.replicas.close(self.state)

    def _update(self) -> None:
        began = time.monotonic()
        self.state, report = self.replicas.advance(self.state)
        seconds = time.monotonic() - began
        reports = {point: self.replicas.of_point(report, point) for point in self.points}
        for point, logger in self.points.items():
            check_finite(logger, reports[point].finite)
        for point, logger in self.points.items():
            logger.add_episodes(reports[point].episodes)
            logger.add_update(reports[point].metrics, seconds)
        if self._listeners.callback:
            self._call_back(self._listeners.callback, report)
        if self._listeners.progress and self._listeners.progress(self.leader.step):
            self.asked_to_stop = True

    def _call_back(self, callback: Callback, report: Report) -> None:
        metrics = jax.device_get(report.metrics | _episode_metrics(report.episodes))
        if len(self.leader.config.seeds) == 1:
            metrics = replica(metrics, 0)
        answer = np.asarray(callback(metrics | {"step": self.leader.step}))
        # Only True stops: a callback may well return the count that a file's write gave it.
        self.asked_to_stop = answer.dtype == bool and bool(answer.all())

    def _status(self) -> str | None:
        scores = [x for logger in self.points.values() if (x := logger.recent_return) is not None]
        return f"score {fmean(scores):.1f}" if scores else None

    def _evaluate_if_due(self) -> None:
        for point, logger in self.points.items():
            if not logger.evaluation_due:
                continue
            if point not in self._evaluators:
                self._evaluators[point] = RunEvaluator(logger.config, self.replicas.loop.hooks)
            evaluate = partial(self._evaluators[point].evaluate, spectator=self._check_stop)
            states = self.replicas.of_point(self.replicas.whole(self.state), point)
            seeds = range(len(logger.config.seeds))
            try:
                played = [evaluate(replica(states, index), logger.step) for index in seeds]
            except InputError:
                self._save()  # The training is sound, and can go on with other settings.
                raise
            logger.add_evaluations(played)

    def _check_stop(self, *seen: object) -> None:
        self.stop.check()

    def _write(self) -> None:
        items = self.replicas.pack(self.state)
        for point, logger in self.points.items():
            fingerprints = self.replicas.fingerprints(self.state, point)
            replay = self.replicas.replay(self.state, point)
            logger.save(self.replicas.of_point(items, point), replay, fingerprints)
