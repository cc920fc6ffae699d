"""Starts or resumes a run, or all the runs of a sweep.

`_launch` checks the settings, opens the folders and builds the trainer, in that order. Nothing is
written until all three have passed.
"""

import contextlib
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config import override
from jaxrl.config.changes import Point, check_size
from jaxrl.config.determinism import request_determinism
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, Factory
from jaxrl.core.types import TrainState
from jaxrl.runs.agent_driver import AgentDriver, Listeners
from jaxrl.runs.code import identify
from jaxrl.runs.devices.placement import count_devices
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.driver import under_way
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.agent_logger import AgentLogger, SecondaryHostLogger
from jaxrl.runs.logs.logger import resume_together
from jaxrl.runs.logs.weights_and_biases import check_installed
from jaxrl.runs.process import hosts
from jaxrl.runs.process.display import say
from jaxrl.runs.process.signals import StopRequest, held_signals
from jaxrl.runs.requests import Request, accept_code, check_usable, default_folder, exact_replay
from jaxrl.runs.storage.checkpoints import Checkpoint
from jaxrl.runs.storage.locks import locked

SHARE_THE_FOLDER = "all must see the same folder"


class Member(NamedTuple):
    folder: RunFolder
    config: Config


Members = dict[int, Member]  # By point of the sweep. An ordinary run is point 0 of none.


def _name(point: Point) -> str:
    return ",".join(f"{key}={value}" for key, value in point.items())


def point_of(config: Config, sweep: list[Point]) -> int:
    """Which of a sweep's points a run's settings are at."""
    values = config.flat()
    return next((i for i, point in enumerate(sweep) if point.items() <= values.items()), 0)


def start(
    config: Config,
    out: str | os.PathLike[str] | None,
    request: Request,
    devices: int | None,
    listeners: Listeners,
) -> list[RunFolder]:
    folder = RunFolder(default_folder(config, request) if out is None else out)
    if not request.sweep:
        request = request._replace(sweep=folder.record().sweep if folder.holds_run() else [])
        return _launch([Member(folder, config)], request, devices, listeners)
    if folder.holds_run():
        raise InputError(f"{folder.path} holds a run that is no sweep; choose another with --out")
    members = []
    for point in request.sweep:
        own = override(config, point | {"label": f"{config.label} {_name(point)}"})
        members.append(Member(RunFolder(folder.path / _name(point)), own))
    return _launch(members, request, devices, listeners)


def resume(
    path: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    accept_changes: bool,
    devices: int | None,
    listeners: Listeners,
    **factories: Factory | None,
) -> list[RunFolder]:
    """Takes a run's folder, or a sweep's."""
    folders = [RunFolder(path)]
    if not folders[0].holds_run():
        inside = [
            RunFolder(record.parent) for record in sorted(folders[0].path.glob("*=*/run.json"))
        ]
        folders = inside or folders
    members = [Member(x, override(x.config(**factories), overrides)) for x in folders]
    request = Request(identify(members[0].config), folders[0].record().sweep, True, accept_changes)
    if folders[0].path != RunFolder(path).path:
        present = {point_of(config, request.sweep) for _, config in members}
        for point in (x for index, x in enumerate(request.sweep) if index not in present):
            warnings.warn(
                f"{path} has no {_name(point)}; the sweep's first command trains it", stacklevel=2
            )
    return _launch(members, request, devices, listeners)


def _launch(
    members: list[Member], request: Request, devices: int | None, listeners: Listeners
) -> list[RunFolder]:
    started = time.monotonic()
    _check_settings(members, request)
    seen = _summaries(members)  # Before the checks, so that no later write can go unnoticed.
    for group in _open(members, request):
        replicas = _build(group, request, devices)
        with held_signals() as stop, contextlib.ExitStack() as locks:
            for folder, _ in group.values() if hosts.leads() else []:
                locks.enter_context(locked(folder.path))
            hosts.wait()
            # Another process may have been here meanwhile.
            touched = any(x != seen[path] for path, x in _summaries(group.values()).items())
            if not hosts.largest(touched)[0] or _open(list(group.values()), request):
                _train(group, request, replicas, stop, started, listeners)
        started = time.monotonic()
    for folder, _ in members if hosts.leads() else []:
        accept_code(folder, request)
    return [folder for folder, _ in members]


def _check_settings(members: list[Member], request: Request) -> None:
    config = members[0].config
    if config.deterministic:
        request_determinism()
    facts = config.flat() | request.code | {"env.threads": None, "the sweep": request.sweep}
    hosts.check_agreed(facts, "give all the same command")
    if not any(folder.holds_run() for folder, _ in members):
        check_size(len(config.seeds), len(request.sweep or [{}]))


def _open(members: list[Member], request: Request) -> list[Members]:
    """The unfinished ones, in groups that can share a vmap: at one step, and of one length."""
    groups: dict[Any, Members] = {}
    for member in members:
        folder, config = member
        check_usable(folder, config, request)
        if not folder.is_finished(config):
            place = config.total_steps, max(folder.checkpoints.steps(), default=0)
            groups.setdefault(place, {})[point_of(config, request.sweep)] = member
    hosts.check_agreed({"finished": not groups}, SHARE_THE_FOLDER)
    for folder, _ in [] if groups else members:
        reached = folder.summary().get("reached_target")
        reason = "reached its target_return" if reached else "finished"
        say(f"{folder.path} has already {reason}; nothing to do")
    return list(groups.values())


def _summaries(members: Iterable[Member]) -> dict[Path, Any]:
    return {folder.path: (folder.holds_run(), folder.summary()) for folder, _ in members}


def _build(group: Members, request: Request, devices: int | None) -> Replicas:
    (first, config), sweep = next(iter(group.values())), request.sweep
    check_installed(config)
    before = first.record().starts[-1].devices if first.holds_run() else None
    devices = count_devices(devices, before, len(config.seeds) * len(sweep or [{}]), config.shards)
    return Replicas(config, sweep, devices, first.path if first.checkpoints.steps() else None)


def _train(
    members: Members,
    request: Request,
    replicas: Replicas,
    stop: StopRequest,
    started: float,
    listeners: Listeners,
) -> None:
    loop = replicas.loop
    kind = AgentLogger if hosts.leads() else SecondaryHostLogger
    loggers = {
        point: kind(folder, config, replicas.metric_names, started, loop.hooks, loop.env.game)
        for point, (folder, config) in members.items()
    }
    checkpoints = resume_together(loggers)
    hosts.check_agreed({"the newest step": next(iter(loggers.values())).step}, SHARE_THE_FOLDER)
    with under_way(list(loggers.values()), request, replicas.placement.devices):
        state = replicas.compile(partial(_first_state, replicas, checkpoints, request, stop))
        del checkpoints
        AgentDriver(replicas, loggers, state, stop, listeners).drive()


def _first_state(
    replicas: Replicas, checkpoints: dict[int, Checkpoint], request: Request, stop: StopRequest
) -> TrainState:
    if not checkpoints:
        return replicas.init()
    # A replica's rounding depends on the vmap's width but not on its neighbours. So a run that is
    # resumed without the rest of its sweep fills their replicas with copies of itself.
    filler = next(iter(checkpoints.values()))
    by_point = [checkpoints.get(p, filler) for p in range(len(request.sweep) or 1)]
    with exact_replay(request.accept_changes):
        return replicas.unpack(by_point, stop.check)
