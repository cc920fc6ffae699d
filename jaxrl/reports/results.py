"""What runs scored, read from their folders and grouped by label and game."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.types import GameIdentity
from jaxrl.core.values import Count, Name, Seeds
from jaxrl.envs.atari import is_cropped
from jaxrl.reports.pooling import Making, check_pool, making
from jaxrl.reports.references import ScoredBy, Terms
from jaxrl.runs import migrations
from jaxrl.runs.folder import RunFolder, find_runs
from jaxrl.runs.logs.curve import running_means
from jaxrl.runs.logs.tables import (
    EPISODES,
    EVALUATIONS,
    METRICS,
    read_episodes,
    read_rows,
)
from jaxrl.runs.policies.scores import saved_scores
from jaxrl.runs.storage.files import DamagedError

CURVE_POINTS = 1_000
GREEDY, BEST = "eval --greedy", "eval --checkpoint best"  # As if they were settings.
LAST_SHARE, MOST_EPISODES = 0.1, 100  # Of a run, for a score by training.


class Result(NamedTuple):
    """One seed of one run."""

    folder: Path
    making: Making
    seed: int
    terms: Terms  # Its steps are total_steps, or those so far of a run that is not finished.
    scored_by: ScoredBy
    score: float
    steps: int
    curve: np.ndarray  # Rows of step and running mean return, in training.
    clock: np.ndarray  # Rows of step and seconds.
    notes: tuple[str, ...] = ()  # What sets it apart from the usual scores of its game.


Groups = dict[str, dict[str, list[Result]]]  # By label, and then by game.


class _Identity(BaseModel):
    """The keys that a report needs. It checks no others, so that it needs no plug-ins."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    label: Name
    seeds: Seeds
    total_steps: Count
    game: Name = Field(alias="env.id")


def _read_settings(run: RunFolder) -> dict[str, Any]:
    path = run.path / "config.toml"
    [settings] = run.source().inherited
    try:
        settings |= _Identity(**settings).model_dump(by_alias=True)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(
            f"{path} is not as jaxrl wrote it: {error['loc'][0]}: {error['msg']}"
        ) from None
    run.check_unedited()
    for unscored in extension.each("unscored"):
        if reason := unscored(settings):
            raise InputError(f"{run.path} {reason}, so its episodes are no game's scores")
    return settings


def _read_episodes(run: RunFolder, summary: dict[str, Any], table: str) -> np.ndarray:
    """A killed run's last rows are past its checkpoint, and will be played again."""
    mark = migrations.mark(summary, table, run.path, run.checkpoints.notes)
    episodes = read_episodes(run.path, mark, table)
    return episodes[episodes[:, 1] <= summary["steps"]]


def _read_clock(run: RunFolder, summary: dict[str, Any]) -> np.ndarray:
    """Empty if metrics.csv is gone or garbled, since no score depends on it."""
    try:
        rows = {float(x["step"]): float(x["seconds"]) for x in read_rows(run.path / METRICS)}
    except (DamagedError, KeyError, ValueError, TypeError):
        rows = {}
    return np.array(sorted(x for x in rows.items() if x[0] <= summary["steps"])).reshape(-1, 2)


def _game_of(settings: dict[str, Any]) -> GameIdentity:
    """For a run whose environment named none."""
    levels = f"levels={settings['env.levels']}" if "env.levels" in settings else ""
    return GameIdentity(settings["env.id"], str(settings.get("env.protocol", levels)))


def _usual_score(game: GameIdentity, settings: dict[str, Any]) -> ScoredBy:
    """Atari 100k is scored by the final policy, and Procgen on its test levels."""
    wanted = game.rules.startswith(("atari100k", "levels="))
    wanted |= settings.get("target_by") == "evaluation"
    return "evaluation" if wanted and settings.get("eval_every") else "training"


def _late_returns(ends: np.ndarray, returns: np.ndarray, steps: int, last: int | None) -> Any:
    """A fixed number of episodes would reach back to the start of a short run."""
    late = int((ends > (1 - LAST_SHARE) * steps).sum())
    return returns[-(last or min(max(late, 1), MOST_EPISODES)) :]


def _notes(settings: dict[str, Any], scored_by: ScoredBy) -> tuple[str, ...]:
    training, seen = scored_by == "training", settings.get("env.observation", "pixels")
    on_atari = "env.protocol" in settings
    notes = {
        f"from {'RAM' if seen == 'ram' else 'silhouettes'}": on_atari and seen != "pixels",
        "from a cropped screen": is_cropped(str(settings.get("env.id")), seen),
        "with a subset of the actions": on_atari and settings.get("env.actions"),
        "without any points won between lives": training and settings.get("env.envpool_lives"),
        "with greedy actions": settings.get(GREEDY),
        "at its best checkpoint": settings.get(BEST),
        "on its training levels": training and settings.get("env.levels"),
        f"with games cut at {settings.get('eval_max_steps')} steps": not training
        and settings.get("eval_max_steps"),
    }
    return tuple(note for note, applies in notes.items() if applies)


def _curve(episodes: np.ndarray) -> np.ndarray:
    if not len(episodes):
        return np.zeros((0, 2))
    kept = np.unique(np.linspace(0, len(episodes) - 1, CURVE_POINTS).round().astype(int))
    return np.stack([episodes[kept, 1], running_means(episodes[:, 2])[kept]], -1)


def _read(folder: Path, last: int | None, score: ScoredBy | None) -> Iterator[Result]:
    run = RunFolder(folder)
    record = run.record()  # This also refuses a newer format.
    settings, summary = _read_settings(run), run.summary()
    if not summary:
        raise InputError(
            f"{folder / 'summary.json'} is missing or damaged; jaxrl resume writes it again"
        )
    game = record.game or _game_of(settings)
    scored_by = score or _usual_score(game, settings)
    training, clock = _read_episodes(run, summary, EPISODES), _read_clock(run, summary)
    if scored_by == "training":
        scored = training
    elif saved := saved_scores(run):
        scored, game = saved.episodes(), game._replace(rules=saved.rules)
        settings |= saved.changes | {
            "eval_max_steps": saved.max_steps,
            GREEDY: saved.greedy or None,
        }
        settings[BEST] = saved.checkpoint == "best" or None
    else:
        scored = _read_episodes(run, summary, EVALUATIONS)
    made, notes = making(settings, record, scored_by), _notes(settings, scored_by)
    for seed in settings["seeds"]:
        _, ends, returns = scored[scored[:, 0] == seed].T
        if not len(returns):
            raise InputError(
                f"seed {seed} of {folder} has finished no episode of {scored_by}, so it has no "
                "score; resume it, score it with jaxrl eval --save, choose another --score, or "
                "name only the other runs"
            )
        if scored_by == "training":
            steps, counted = summary["steps"], _late_returns(ends, returns, summary["steps"], last)
        else:
            steps, counted = int(ends[-1]), returns[ends == ends[-1]]
        # The best checkpoint was chosen from the whole run, and so had its whole budget.
        steps = summary["steps"] if settings.get(BEST) else steps
        at_end = summary["status"] == "finished" and steps == summary["steps"]
        terms = Terms(*game, record.lengths[-1] if at_end else steps)
        curve = _curve(training[training[:, 0] == seed])
        mean = float(counted.mean())
        yield Result(folder, made, seed, terms, scored_by, mean, steps, curve, clock, notes)


def read_groups(paths: Iterable[Path], last: int | None, score: ScoredBy | None) -> Groups:
    """Takes runs' folders, and folders with runs anywhere inside."""
    groups: Groups = {}
    for result in (
        x for path in paths for folder in find_runs(path) for x in _read(folder, last, score)
    ):
        games = groups.setdefault(result.making["label"], {})
        games.setdefault(result.terms.game, []).append(result)
    for label, games in groups.items():
        for results in games.values():
            results.sort(key=lambda result: result.seed)
        check_pool(label, games)
    return {x: dict(sorted(groups[x].items())) for x in sorted(groups, key=_natural_order)}


def _natural_order(label: str) -> list[Any]:
    """2 before 10, and 3e-05 before 0.001."""
    parts = re.split(r"((?:(?<==)-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label.casefold())
    return [[float(part) if index % 2 else part for index, part in enumerate(parts)], label]
