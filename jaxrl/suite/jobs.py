"""Trains a suite's runs, in this process or in several that have their own cores."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.arguments import import_plugins
from jaxrl.core.errors import InputError, RunError
from jaxrl.runs import launch
from jaxrl.runs.agent_driver import Listeners
from jaxrl.runs.code import changed, identify
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.process import display
from jaxrl.runs.process.command import prepare_process
from jaxrl.runs.process.signals import held_signals
from jaxrl.runs.requests import accept_code, check_code, check_usable
from jaxrl.suite.plans import Run


class Progress:
    """The steps of all the runs together."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.waiting: list[Run] = []
        self.failures: list[str] = []
        self._steps: dict[Path, int] = {}
        self._budgets: dict[Path, int] = {}
        for run in runs:
            config, folder = run.config(), RunFolder(run.folder)
            check_usable(folder, config, run.request)
            self._budgets[run.folder] = self._steps[run.folder] = config.total_steps
            if not folder.is_finished(config):
                self._steps[run.folder] = folder.summary().get("steps", 0)
                self.waiting.append(run)
        self.done, self._total = sum(self._steps.values()), sum(self._budgets.values())
        self._ended = len(runs) - len(self.waiting)

    def advance(self, bar: display.Bar, run: Run, step: int) -> None:
        step = min(step, self._budgets[run.folder])
        self.done += step - self._steps[run.folder]
        self._steps[run.folder] = step
        bar.show(self.done, self._total, f"{self._ended} of {len(self._steps)} runs")

    def end(self, bar: display.Bar, run: Run, failure: str | None) -> None:
        self._ended += 1
        self.failures += [f"{run.folder}: {failure}"] if failure else []
        self.advance(bar, run, self._budgets[run.folder])


def train_all(runs: Sequence[Run], jobs: int, plugins: Sequence[str]) -> list[str]:
    """Checks every folder before it trains in any, and gives the failures."""
    shares = _shares_of_cores(jobs) if jobs > 1 else []
    progress = Progress(runs)
    _check_code(runs)
    with display.progress_bar("suite", done=progress.done) as bar:
        if shares:
            _in_processes(progress, bar, shares, plugins)
        else:
            _in_turn(progress, bar)
    return progress.failures


def _check_code(runs: Sequence[Run]) -> None:
    """New seeds and games must not join those that other code trained under the same label."""
    requests = {(x.folder.parents[1], repr(x.request)): x.request for x in runs}
    earlier = [
        (RunFolder(record.parent), request)
        for (label, _), request in requests.items()
        for record in sorted(label.glob("*/seed-*/run.json"))
    ]
    for settle in (check_code, accept_code):
        for folder, request in earlier:
            settle(folder, request)


def _train(run: Run, on_step: Callable[[int], bool | None]) -> str | None:
    try:
        with display.without_bars():
            launch.start(run.config(), run.folder, run.request, None, Listeners(progress=on_step))
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:  # Of the user's code, on this game alone for all that is known.
        display.say(traceback.format_exc().rstrip())
        return repr(error)
    return None


def _in_turn(progress: Progress, bar: display.Bar) -> None:
    for run in progress.waiting:
        progress.end(bar, run, _train(run, partial(progress.advance, bar, run)))
        jax.clear_caches()


def _shares_of_cores(jobs: int) -> list[list[int]]:
    if not hasattr(os, "sched_getaffinity"):
        raise InputError("--jobs needs Linux, to give each process its own cores; see --part")
    cores = sorted(os.sched_getaffinity(0))
    if jobs > len(cores):
        raise InputError(f"--jobs {jobs} needs a core for each, and there are {len(cores)}")
    return [share.tolist() for share in np.array_split(cores, jobs)]


class Job(NamedTuple):
    run: Run
    process: BaseProcess
    cores: list[int]


def _in_processes(
    progress: Progress, bar: display.Bar, free: list[list[int]], plugins: Sequence[str]
) -> None:
    """A process for each run, so that its memory and its crashes end with it."""
    jobs: dict[Any, Job] = {}
    outcomes: dict[Any, str | None] = {}
    with held_signals() as stop:
        while jobs or (progress.waiting and not stop.signal):
            while free and progress.waiting and not stop.signal:
                pipe, job = _start(progress.waiting.pop(0), free.pop(), plugins)
                jobs[pipe] = job
            for job in jobs.values() if stop.signal else ():
                job.process.terminate()  # It saves first.
            for ready in wait(list(jobs), timeout=1):
                assert isinstance(ready, Connection)
                run, process, _ = jobs[ready]
                try:
                    kind, value = ready.recv()
                except EOFError:
                    process.join()
                    crash = f"its process ended with status {process.exitcode}"
                    if not stop.signal:
                        progress.end(bar, run, outcomes.pop(ready, crash))
                    free.append(jobs.pop(ready).cores)
                    continue
                if kind == "step":
                    progress.advance(bar, run, value)
                elif kind == "text":
                    display.say(value)
                else:
                    outcomes[ready] = value
        stop.check()


def _start(run: Run, cores: list[int], plugins: Sequence[str]) -> tuple[Connection, Job]:
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(run, plugins, writer))
    # The child inherits the cores of this thread, before any library of its own counts them.
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        process.start()
    finally:
        os.sched_setaffinity(0, own)
        writer.close()
    return reader, Job(run, process, cores)


def _work(run: Run, plugins: Sequence[str], pipe: Connection) -> None:
    def send(kind: str, value: Any) -> bool:
        """True once the suite's process is gone, which has the run save and stop."""
        try:
            pipe.send((kind, value))
        except OSError:
            return True
        return False

    with suppress(KeyboardInterrupt), display.said_to(partial(send, "text")):
        prepare_process()
        import_plugins(list(plugins))
        if edits := changed(run.request.code, identify(run.config())):
            send("end", f"{edits[0]} has changed since the suite began")
        else:
            send("end", _train(run, partial(send, "step")))
