"""The host's loop for an agent: updates of all its replicas, and their evaluations."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.cores import cores
from jaxrl.core.errors import InputError
from jaxrl.core.fusion import on_cpu
from jaxrl.core.types import TrainState
from jaxrl.envs.host.pools import PoolSettings
from jaxrl.runs.devices.programs import Report
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.driver import Driver, check_finite
from jaxrl.runs.evaluator import Evaluation, RunEvaluator
from jaxrl.runs.logs.agent_logger import AgentLogger
from jaxrl.runs.process import hosts
from jaxrl.runs.process.signals import StopRequest
from jaxrl.runs.storage.arrays import Items, replica
from jaxrl.training.episodes import episode_metrics

Callback = Callable[[dict[str, Any]], Any]
LONGEST_CALL_SECONDS = 1.5  # A signal is answered only between calls.
LARGEST_COPY_BYTES = 2**30
_episode_metrics = jax.jit(jax.vmap(episode_metrics))


class Chunk(NamedTuple):
    updates: int
    report: Report
    seconds: float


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
        self._pace = 1  # The updates that take that long.
        self._evaluators: dict[int, RunEvaluator] = {}
        self._spare_cores = 0.0  # In the last chunk.
        # What was trained during an evaluation, which the logger is yet to hear of, and the state
        # at the logger's step.
        self._ahead: list[Chunk] = []
        self._behind: tuple[TrainState, Items] | None = None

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

    def _count(self, done: int, due: int) -> int:
        """How many updates the next call takes. A callback hears each before the next begins."""
        if self._listeners.callback:
            return 1
        # Only a CPU's one program surely rounds alike wherever it stops. Hosts have other clocks.
        timed = on_cpu() and not hosts.several()
        if done == self.replicas.loop.early_updates:
            self._pace = 1
        return min(due, self.replicas.room(done), self._pace if timed else due)

    def _play(self, ahead: int = 0) -> Chunk:
        """The next chunk, after that many updates that the loggers have not heard of."""
        done = self.leader.step // self.leader.config.steps_per_update + ahead
        count = self._count(done, min(x.updates_until_due(ahead) for x in self.loggers))
        began, used = time.perf_counter(), time.process_time()
        self.state, report = self.replicas.advance(self.state, done, count)
        seconds = time.perf_counter() - began
        self._pace = max(int(LONGEST_CALL_SECONDS * count / seconds), 1)
        self._spare_cores = cores() - (time.process_time() - used) / seconds
        return Chunk(count, report, seconds)

    def _update(self) -> None:
        chunks, self._ahead, self._behind = self._ahead or [self._play()], [], None
        for chunk in chunks:
            self._take_in(chunk)

    def _take_in(self, chunk: Chunk) -> None:
        count, report, seconds = chunk
        reports = {point: self.replicas.of_point(report, point) for point in self.points}
        for point, logger in self.points.items():
            check_finite(logger, reports[point].metrics, reports[point].finite_weights, count)
        for point, logger in self.points.items():
            logger.add_episodes(reports[point].episodes)
            logger.add_updates(count, reports[point].metrics, seconds)
        if self._listeners.callback:
            self._call_back(self._listeners.callback, report)
        if self._listeners.progress and self._listeners.progress(self.leader.step):
            self.asked_to_stop = True

    def _call_back(self, callback: Callback, report: Report) -> None:
        metrics = {name: x[:, 0] for name, x in report.metrics.items()}
        metrics |= jax.device_get(_episode_metrics(report.episodes))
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
            plays = [partial(evaluate, replica(states, index), logger.step) for index in seeds]
            try:
                played = self._beside_training(plays) if self._may_go_on() else [x() for x in plays]
            except InputError:
                self._save()  # The training is sound, and can go on with other settings.
                raise
            logger.add_evaluations(played)

    def _may_go_on(self) -> bool:
        """Whether an evaluation can have a core to itself, and nothing else could stop the run.

        A GPU has one stream, which each call to an emulator holds up.
        """
        config = self.replicas.config
        free = on_cpu() and self._spare_cores > 0.75 and not hosts.several()
        # A user's environment may not expect a second thread.
        ours = isinstance(config.env, PoolSettings) and not config.factories.env
        stoppable = config.target_return is not None and config.target_by == "training"
        alone = len(self.loggers) == 1 and not (self._listeners.callback or stoppable)
        small = sum(x.nbytes for x in jax.tree.leaves(self.state)) < LARGEST_COPY_BYTES
        return free and ours and alone and small and not self.leader.complete

    def _beside_training(self, plays: Sequence[Callable[[], Evaluation]]) -> list[Evaluation]:
        """Trains on meanwhile. The folder gets what it would have got, in the same order."""
        self._behind = jax.tree.map(jnp.copy, self.state), self.replicas.pack(self.state)
        ahead, room = 0, self.leader.updates_until_due(rows=False)
        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(lambda: [play() for play in plays])
            while ahead < room and not job.done():
                self._ahead.append(self._play(ahead))
                ahead += self._ahead[-1].updates
            return job.result()

    def _check_stop(self, *seen: object) -> None:
        self.stop.check()

    def _write(self) -> None:
        state, items = self._behind or (self.state, self.replicas.pack(self.state))
        for point, logger in self.points.items():
            fingerprints = self.replicas.fingerprints(state, point)
            replay = self.replicas.replay(state, point)
            logger.save(self.replicas.of_point(items, point), replay, fingerprints)
