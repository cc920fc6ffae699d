"""Which runs a suite has, and the folder of each."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.arguments import pairs, sweep_axes
from jaxrl.config import agent_config
from jaxrl.config.checking import checked
from jaxrl.config.files import Source, read_source
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, RunSettings
from jaxrl.reports.references import ATARI_5, ATARI_100K, BASELINES
from jaxrl.runs.code import identify
from jaxrl.runs.requests import Request

MAX_RUNS = 10_000
GAMES = {"atari5": list(ATARI_5), "atari100k": ATARI_100K, "atari57": list(BASELINES)}


class Grid(NamedTuple):
    """As the command line gives it."""

    words: Sequence[str]  # Presets, files and key=value.
    games: str | None  # None is each preset's own.
    seeds: str
    sweeps: Sequence[str] = ()
    plugins: Sequence[str] = ()
    accept_changes: bool = False


class Run(NamedTuple):
    """Plain data, so that another process can check it again once it has the plug-ins."""

    folder: Path
    source: Source
    overrides: dict[str, Any]
    request: Request

    def config(self) -> Config:
        return agent_config(self.source, self.overrides)


def plan(grid: Grid, out: Path) -> list[Run]:
    """The first seed of every run comes before the second of any."""
    sources = [word for word in grid.words if "=" not in word or Path(word).is_file()]
    overrides = pairs([word for word in grid.words if word not in sources])
    axes = sweep_axes(grid.sweeps)
    if not sources:
        raise InputError("name at least one preset or file")
    if taken := (overrides.keys() | axes.keys()) & {"env.id", "seeds"}:
        raise InputError(f"{min(taken)} is set by --games and --seeds")
    if twice := overrides.keys() & axes.keys():
        raise InputError(f"{min(twice)} is both set and swept")
    seeds = checked(RunSettings, {"seeds": grid.seeds}).seeds
    games = [None] if grid.games is None else GAMES.get(grid.games, grid.games.split(","))
    count = math.prod(map(len, [sources, games, seeds, *axes.values()]))
    if count > MAX_RUNS:
        raise InputError(f"a suite may have at most {MAX_RUNS:,} runs, and this has {count:,}")
    variants: dict[Path, Run] = {}
    for game, source in product(games, map(read_source, sources)):
        # Without a target, every run has the same budget.
        own = {"target_return": None} | ({} if game is None else {"env.id": game}) | overrides
        for run in _points(source, own, axes, grid.accept_changes):
            if variants.setdefault(run.folder, run) is not run:
                raise InputError(
                    f"two runs would share {run.folder}: repeat no game, label or swept value"
                )
    return [
        Run(out / folder / f"seed-{seed}", source, own | {"seeds": seed}, request)
        for seed, (folder, source, own, request) in product(seeds, variants.values())
    ]


def _points(
    source: Source, overrides: dict[str, Any], axes: dict[str, list[str]], accept_changes: bool
) -> Iterator[Run]:
    for values in product(*axes.values()):
        own = overrides | dict(zip(axes, values, strict=True))
        config = agent_config(source, own)
        request = Request(identify(config), [], accept_changes=accept_changes)
        # By the checked values, so that 1e-3 and 0.001 are one point.
        point = ",".join(f"{key}={_text(config.flat()[key])}" for key in axes)
        names = re.sub(r"[^\w-]+", "-", config.label), re.sub(r"[^\w.,=+-]+", "-", point)
        label = {"label": f"{config.label} {point}"} if point else {}
        yield Run(Path(*names, config.env.id), source, own | label, request)


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(str, value))}]"
    return value if isinstance(value, str) else str(value).lower()


def part_of(runs: list[Run], part: str) -> list[Run]:
    match = re.fullmatch(r"(\d+)/(\d+)", part)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--part {part} should be i/n, with i from 0 to n - 1")
    return runs[int(match[1]) :: int(match[2])]
