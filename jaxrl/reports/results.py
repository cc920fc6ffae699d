"""What runs scored, read from their folders and grouped by label and game."""

import warnings
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxrl.config.files import read_layers
from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.core.values import Count, Name, Seeds
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.agent_logger import RECENT_EPISODES
from jaxrl.runs.logs.tables import EPISODES, Mark, marks_in, read_episodes
from jaxrl.runs.storage.files import local_path

MAY_DIFFER = Config.free_keys | {"seeds", "total_steps", "deterministic"}


class Result(NamedTuple):
    """One seed of one run."""

    folder: Path
    settings: dict[str, Any]
    seed: int
    budget: int  # total_steps, or the steps so far of a run that is not finished.
    steps: int
    episode_steps: np.ndarray
    returns: np.ndarray

    @property
    def protocol(self) -> str | None:
        return self.settings.get("env.protocol")


Groups = dict[str, dict[str, list[Result]]]  # By label, and then by game.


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


def _read(folder: Path) -> list[Result]:
    run = RunFolder(folder)
    planned = run.record().starts[-1].total_steps  # This also refuses a newer format.
    settings, summary = _read_settings(run), run.summary()
    if not summary:
        raise InputError(
            f"{folder / 'summary.json'} is missing or damaged; jaxrl resume writes it again"
        )
    steps, episodes, results = summary["steps"], _read_episodes(run, summary), []
    budget = planned if summary["status"] == "finished" else steps
    for seed in settings["seeds"]:
        _, ends, returns = episodes[episodes[:, 0] == seed].T
        if not len(returns):
            raise InputError(f"seed {seed} of {folder} has finished no episode, and has no score")
        results.append(Result(folder, settings, seed, budget, steps, ends, returns))
    return results


def read_groups(paths: Iterable[Path]) -> Groups:
    """Takes runs' folders, and folders with runs anywhere inside."""
    groups: Groups = {}
    for result in (result for folder in _folders(paths) for result in _read(folder)):
        games = groups.setdefault(result.settings["label"], {})
        games.setdefault(result.settings["env.id"], []).append(result)
    for label, games in groups.items():
        _check_pool(label, [x for results in games.values() for x in results if x.protocol])
        for results in games.values():
            results.sort(key=lambda result: result.seed)
            _check_pool(label, results)
            _check_seeds(label, results)
    return {label: dict(sorted(games.items())) for label, games in sorted(groups.items())}


def _check_pool(label: str, results: list[Result]) -> None:
    for name, what in {"protocol": "different protocols", "budget": "unequal budgets"}.items():
        for other in results:
            ours, theirs = getattr(results[0], name), getattr(other, name)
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
