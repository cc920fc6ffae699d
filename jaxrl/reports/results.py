"""What runs scored, read from their folders and grouped by label and game."""

import warnings
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.config.files import read_layers
from jaxrl.core import extension
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.tables import read_episodes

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
    for path in (path.expanduser() for path in paths):
        inside = sorted(record.parent for record in path.rglob("run.json"))
        inside = [folder for folder in inside if not RunFolder(folder).other_kind()]
        if not inside:
            raise InputError(f"there is no run of an agent in {path}")
        found += inside
    return found


def _read(folder: Path) -> list[Result]:
    run = RunFolder(folder)
    run.record()  # Refuses a newer format.
    # Unchecked, so that a report needs none of the plug-ins that the runs did.
    settings, summary = read_layers(folder / "config.toml")[1][-1], run.summary()
    if missing := {"label", "seeds", "total_steps", "env.id"} - settings.keys():
        raise InputError(
            f"{folder / 'config.toml'} is not as jaxrl wrote it: it has no {min(missing)}"
        )
    for unscored in extension.each("unscored"):
        if reason := unscored(settings):
            raise InputError(f"{folder} {reason}, so its episodes are no game's scores")
    if "steps" not in summary:
        raise InputError(f"{folder} has no summary.json; jaxrl resume writes it again")
    steps = summary["steps"]
    budget = settings["total_steps"] if summary.get("status") == "finished" else steps
    episodes, results = read_episodes(folder), []
    for seed in settings["seeds"]:
        # A killed run's last rows are past its checkpoint, and will be played again.
        _, ends, returns = episodes[(episodes[:, 0] == seed) & (episodes[:, 1] <= steps)].T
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
