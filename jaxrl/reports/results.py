"""What runs scored, read from their folders and grouped by label and game."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxrl.config.files import read_layers
from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.types import GameIdentity
from jaxrl.core.values import Count, Name, Seeds
from jaxrl.reports.references import ScoredBy, Terms
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.agent_logger import RECENT_EPISODES
from jaxrl.runs.logs.curve import running_means
from jaxrl.runs.logs.tables import (
    EPISODES,
    EVALUATIONS,
    METRICS,
    Mark,
    marks_in,
    read_episodes,
    read_rows,
)
from jaxrl.runs.storage.files import DamagedError, local_path

MAY_DIFFER = Config.free_keys | {"seeds", "total_steps", "deterministic"}
CURVE_POINTS = 1_000


class Result(NamedTuple):
    """One seed of one run."""

    folder: Path
    settings: dict[str, Any]
    seed: int
    terms: Terms  # Its steps are total_steps, or those so far of a run that is not finished.
    scored_by: ScoredBy
    score: float
    steps: int
    curve: np.ndarray  # Rows of step and running mean return, in training.
    clock: np.ndarray  # Rows of step and seconds.


Groups = dict[str, dict[str, list[Result]]]  # By label, and then by game.


class Reading(NamedTuple):
    groups: Groups
    unscored: list[str]  # A sentence for each seed that is left out.


def _folders(paths: Iterable[Path]) -> list[Path]:
    found = []
    for path in map(local_path, paths):
        inside = sorted(record.parent for record in path.rglob("run.json"))
        inside = [folder for folder in inside if not RunFolder(folder).other_kind()]
        if not inside:
            raise InputError(f"there is no run of an agent in {path}")
        found += inside
    return found


class _Identity(BaseModel):
    """The keys that a report needs. It checks no others, so that it needs no plug-ins."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    label: Name
    seeds: Seeds
    total_steps: Count
    game: Name = Field(alias="env.id")


def _read_settings(run: RunFolder) -> dict[str, Any]:
    path = run.path / "config.toml"
    settings = read_layers(path)[1][-1]
    try:
        settings |= _Identity(**settings).model_dump(by_alias=True)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(
            f"{path} is not as jaxrl wrote it: {error['loc'][0]}: {error['msg']}"
        ) from None
    if edits := run.edits():
        raise InputError(f"a run's settings were edited: {edits[0]}; only its label may be")
    for unscored in extension.each("unscored"):
        if reason := unscored(settings):
            raise InputError(f"{run.path} {reason}, so its episodes are no game's scores")
    return settings


def _read_episodes(run: RunFolder, summary: dict[str, Any]) -> np.ndarray:
    """A killed run's last rows are past its checkpoint, and will be played again."""
    if mark := summary.get("episodes_mark"):
        return read_episodes(run.path, Mark(*mark))
    # Format 1 allows a summary without the mark. A checkpoint may then have the length.
    episodes = read_episodes(
        run.path, marks_in(run.checkpoints.notes(summary["steps"])).get(EPISODES)
    )
    episodes = episodes[episodes[:, 1] <= summary["steps"]]
    for seed in np.unique(episodes[:, 0]):
        _, steps, returns = episodes[episodes[:, 0] == seed].T
        recent = summary.get("seeds", {}).get(f"{seed:.0f}", {}).get("recent_return")
        ends_right = not isinstance(recent, float) or np.isclose(
            returns[-RECENT_EPISODES:].mean(), recent, atol=1e-4
        )
        if (np.diff(steps) < 0).any() or not ends_right:
            raise InputError(
                f"{run.path / EPISODES} is not as the run wrote it: rows were changed or sorted"
            )
    return episodes


def _read_evaluations(run: RunFolder, summary: dict[str, Any]) -> np.ndarray:
    if stored := summary.get("evaluations_mark"):
        mark: Mark | None = Mark(*stored)
    else:
        mark = marks_in(run.checkpoints.notes(summary["steps"])).get(EVALUATIONS)
    episodes = read_episodes(run.path, mark, EVALUATIONS)
    return episodes[episodes[:, 1] <= summary["steps"]]


def _read_clock(run: RunFolder, summary: dict[str, Any]) -> np.ndarray:
    """Empty if metrics.csv is gone or garbled, since no score depends on it."""
    try:
        rows = {float(x["step"]): float(x["seconds"]) for x in read_rows(run.path / METRICS)}
    except (DamagedError, KeyError, ValueError, TypeError):
        rows = {}
    return np.array(sorted(x for x in rows.items() if x[0] <= summary["steps"])).reshape(-1, 2)


def _game_of(settings: dict[str, Any]) -> GameIdentity:
    """For a run that recorded none. On Atari, such a run has only its protocol for rules."""
    levels = f"levels={settings['env.levels']}" if "env.levels" in settings else ""
    return GameIdentity(settings["env.id"], str(settings.get("env.protocol", levels)))


def _usual_score(game: GameIdentity, settings: dict[str, Any]) -> ScoredBy:
    """Atari 100k is scored by the final policy, and Procgen on its test levels."""
    evaluated = game.rules.startswith(("atari100k", "levels=")) and settings.get("eval_every")
    return "evaluation" if evaluated else "training"


def _curve(episodes: np.ndarray) -> np.ndarray:
    if not len(episodes):
        return np.zeros((0, 2))
    kept = np.unique(np.linspace(0, len(episodes) - 1, CURVE_POINTS).round().astype(int))
    return np.stack([episodes[kept, 1], running_means(episodes[:, 2])[kept]], -1)


def _read(folder: Path, last: int, score: ScoredBy | None) -> Iterator[Result | str]:
    run = RunFolder(folder)
    record = run.record()  # This also refuses a newer format.
    settings, summary = _read_settings(run), run.summary()
    if not summary:
        raise InputError(
            f"{folder / 'summary.json'} is missing or damaged; jaxrl resume writes it again"
        )
    game = record.game or _game_of(settings)
    scored_by = score or _usual_score(game, settings)
    if not score and scored_by == "training" and settings.get("env.levels"):
        warnings.warn(
            f"{folder} is scored on its training levels, since it had no eval_every", stacklevel=2
        )
    training, clock = _read_episodes(run, summary), _read_clock(run, summary)
    scored = training if scored_by == "training" else _read_evaluations(run, summary)
    for seed in settings["seeds"]:
        _, ends, returns = scored[scored[:, 0] == seed].T
        if not len(returns):
            yield f"seed {seed} of {folder} has finished no episode of {scored_by}"
            continue
        steps = summary["steps"] if scored_by == "training" else int(ends[-1])
        counted = returns[-last:] if scored_by == "training" else returns[ends == steps]
        at_end = summary["status"] == "finished" and steps == summary["steps"]
        terms = Terms(*game, record.starts[-1].total_steps if at_end else steps)
        curve = _curve(training[training[:, 0] == seed])
        mean = float(counted.mean())
        yield Result(folder, settings, seed, terms, scored_by, mean, steps, curve, clock)


def read_groups(paths: Iterable[Path], last: int, score: ScoredBy | None) -> Reading:
    """Takes runs' folders, and folders with runs anywhere inside."""
    groups: Groups = {}
    unscored = []
    for result in (x for folder in _folders(paths) for x in _read(folder, last, score)):
        if isinstance(result, str):
            unscored.append(result)
            warnings.warn(f"{result}, and is left out", stacklevel=2)
            continue
        games = groups.setdefault(result.settings["label"], {})
        games.setdefault(result.terms.game, []).append(result)
    if not groups:
        raise InputError(f"no run has a score: {unscored[0]}")
    for label, games in groups.items():
        _check_pool(label, [x for results in games.values() for x in results if x.terms.rules])
        for results in games.values():
            results.sort(key=lambda result: result.seed)
            _check_pool(label, results)
            _check_seeds(label, results)
    in_order = {label: dict(sorted(games.items())) for label, games in sorted(groups.items())}
    return Reading(in_order, unscored)


def _check_pool(label: str, results: list[Result]) -> None:
    for name, what in {
        "terms.rules": "different protocols",
        "terms.steps": "unequal budgets",
        "scored_by": "two kinds of score",
    }.items():
        for other in results:
            ours, theirs = map(attrgetter(name), (results[0], other))
            if ours != theirs:
                raise InputError(
                    f"{label!r} would pool {what}: {ours} in {results[0].folder} and {theirs} in "
                    f"{other.folder}; leave one out, or change the label in its config.toml"
                )


def _check_seeds(label: str, results: list[Result]) -> None:
    for first, second in pairwise(results):
        if first.seed == second.seed:
            raise InputError(
                f"{label!r} would count seed {first.seed} twice: "
                f"it is in {first.folder} and in {second.folder}"
            )
        shared = (first.settings.keys() & second.settings.keys()) - MAY_DIFFER
        if keys := sorted(key for key in shared if first.settings[key] != second.settings[key]):
            warnings.warn(
                f"{label!r} pools {first.folder} and {second.folder}, which differ in {keys[0]}",
                stacklevel=2,
            )
