"""Which settings may differ between two configs of one run, and which a sweep may vary."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax

from jaxrl.config import override
from jaxrl.config.checking import unknown_key
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, RunSettings

MAX_POINTS, MAX_REPLICAS = 1_024, 4_096  # Of a sweep; and of its points times the seeds.

Point = dict[str, float]  # One value for each swept key.


def differences(saved: RunSettings, asked: RunSettings, ignored: Collection[str]) -> list[str]:
    """A phrase for each setting that differs."""
    old, new = saved.flat(), asked.flat()
    return [
        f"{key} is {old.get(key)} there and {new.get(key)} here"
        for key in sorted(old | new)
        if old.get(key) != new.get(key) and key not in ignored
    ]


def settings_digest(config: RunSettings, sweep: list[Point]) -> str:
    """The same for a run that was extended, or has other intervals."""
    # Without defaults, a setting that a later release adds does not rename old runs.
    chosen = config.flat(exclude_defaults=True)
    fixed = {key: chosen[key] for key in chosen.keys() - config.free_keys - {"total_steps"}}
    return hashlib.sha256(json.dumps([fixed, sweep], sort_keys=True).encode()).hexdigest()[:8]


def folder_name(config: Config, sweep: list[Point]) -> str:
    name = f"{config._origin.name}-{config.env.id}-{settings_digest(config, sweep)}"
    return re.sub(r"[^\w.]+", "-", name).lower()


def check_sweepable(config: Config, key: str) -> None:
    values = config.flat()
    if key not in values:
        raise unknown_key(key, values)
    if cause := config.unused_keys().get(key):
        raise InputError(f"{key} does nothing with {cause} = {values[cause]}")
    sweepable = [name for name, value in values.items() if "." in name and type(value) is float]
    if key not in sweepable:
        raise InputError(
            f"{key} cannot be swept: only floats that change no shape can ({', '.join(sweepable)})"
        )


def swept_value(config: Config, key: str, value: Any) -> float:
    """The value, read and checked as its setting is."""
    checked = override(config, {key: value}).flat()[key]
    if checked is None:
        raise InputError(f"a sweep of {key} takes only numbers, not {value!r}")
    return checked


def check_size(seeds: int, points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"a sweep may have at most {MAX_POINTS:,} points, and this has {points:,}")
    if seeds * points > MAX_REPLICAS:
        swept = f" x {points:,} points of the sweep" * (points > 1)
        raise InputError(
            f"{seeds:,} seeds{swept} are more than the {MAX_REPLICAS:,} that train at once; "
            "split them over several runs"
        )


def sweep_points(config: Config, sweep: Mapping[str, list[Any]]) -> list[Point]:
    """Every combination of the values, each checked as its setting is."""
    check_size(1, math.prod(map(len, sweep.values())))
    axes = []
    for key, texts in sweep.items():
        check_sweepable(config, key)
        values = [swept_value(config, key, text) for text in texts]
        if len(set(values)) < len(values):
            raise InputError(f"the sweep of {key} repeats a value")
        axes.append(values)
    return [dict(zip(sweep, row, strict=True)) for row in itertools.product(*axes)] if axes else []


class NotTraceableError(InputError):
    pass


@contextmanager
def tracing(keys: Iterable[str]) -> Iterator[None]:
    """Explains the failure of code that needs a swept value as a Python number."""
    try:
        yield
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        if not keys:
            raise
        raise NotTraceableError(
            f"{', '.join(keys)} cannot be swept: a shape or a Python branch depends on it"
        ) from error
