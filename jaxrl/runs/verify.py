"""Trains a run again from its folder's record, and compares the fingerprints. Writes nothing."""

import bisect
from pathlib import Path

from jaxrl.core.errors import InputError, RunError
from jaxrl.core.settings import flatten
from jaxrl.runs.code import identify
from jaxrl.runs.devices.placement import count_devices
from jaxrl.runs.devices.replicas import Replicas
from jaxrl.runs.folder import Record, RunFolder, Start, loaded_fingerprints
from jaxrl.runs.launch import point_of
from jaxrl.runs.logs.tables import read_fingerprints
from jaxrl.runs.process.display import progress_bar, say
from jaxrl.runs.process.provenance import machine
from jaxrl.runs.process.signals import held_signals


def verify(path: Path, steps: int | None = None) -> str:
    """Says what is identical, or raises a RunError that says where the runs part."""
    folder = RunFolder(path)
    config, record = folder.config(), folder.record()
    if name := record.factories.get("optimizer"):
        raise InputError(f"{path} was trained with optimizer={name}, which only Python can pass")
    expected = _expected(folder, steps, config.steps_per_update)
    point, last = point_of(config, record.sweep), max(expected)
    count = len(config.seeds) * len(record.sweep or [{}])
    devices = count_devices(None, record.starts[0].devices, count, config.shards)

    def replicas_at(step: int) -> Replicas:
        total_steps = _start_at(record, step).total_steps
        replicas = Replicas(config.replace({"total_steps": total_steps}), record.sweep, devices)
        began_with = _start_at(record, 0).loaded
        for name, found in loaded_fingerprints(replicas.loop.hooks).items():
            if began_with.get(name, found) != found:
                raise InputError(f"{name} has changed since {path} began, so the run cannot repeat")
        replicas.compile()
        return replicas

    replicas, agreed, per_update = replicas_at(0), 0, config.steps_per_update
    with held_signals() as stop, progress_bar("verifying", copies=len(config.seeds)) as bar:
        state = replicas.init()
        stops, step = sorted({*expected, *(start.step for start in record.starts)}), 0
        while step < last:
            stop.check()
            # Raising total_steps stretched the schedules from that step on.
            if _start_at(record, step).total_steps != replicas.config.total_steps:
                replicas = replicas_at(step)
            done, ahead = step // per_update, stops[bisect.bisect(stops, step)] - step
            count = min(replicas.room(done), -(-ahead // per_update))
            state, _ = replicas.advance(state, done, count)
            step += count * per_update
            bar.show(step, last)
            if step in expected:
                found = dict(zip(config.seeds, replicas.fingerprints(state, point), strict=True))
                if odd := [
                    seed for seed, value in expected[step].items() if found.get(seed) != value
                ]:
                    replicas.close(state)
                    raise RunError(_mismatch(folder, odd, agreed, step, devices))
                say(f"step {step}: identical")
                agreed = step
        replicas.close(state)
    return f"identical: {len(expected)} checkpoints of {path}, up to step {last}"


def _expected(folder: RunFolder, steps: int | None, per_update: int) -> dict[int, dict[int, str]]:
    recorded = read_fingerprints(folder.path)
    if not recorded:
        raise InputError(f"{folder.path} has no fingerprints to compare with")
    if odd := [step for step in recorded if step % per_update or step <= 0]:
        raise RunError(f"the runs differ: these settings never reach the recorded step {odd[0]}")
    # As total_steps is, the limit is rounded up to a whole update.
    wanted = {s: v for s, v in recorded.items() if steps is None or s - per_update < steps}
    if not wanted:
        raise InputError(
            f"--steps {steps} is before the first fingerprint, at step {min(recorded)}"
        )
    return wanted


def _start_at(record: Record, step: int) -> Start:
    """The start or resumption that trained on from this step."""
    return next(
        (start for start in reversed(record.starts) if start.step <= step), record.starts[0]
    )


def _mismatch(folder: RunFolder, seeds: list[int], agreed: int, step: int, devices: int) -> str:
    record, code = folder.record(), identify(folder.config())
    now = flatten(machine() | {"devices": devices, "code": code})
    changes = {
        f"{key} was {then.get(key)} and is {value}"
        for then in (flatten(start.model_dump()) for start in record.starts if start.step < step)
        for key, value in now.items()
        if then.get(key, value) != value
    }
    causes = "; ".join([*sorted(changes), *folder.edits()]) or "none"
    return (
        f"the runs part after step {agreed}: at step {step} the weights differ for seed "
        f"{', '.join(map(str, seeds))}.\n"
        f"Differences in settings, code, versions or hardware: {causes}"
    )
