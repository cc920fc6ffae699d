"""What earlier formats stored, as today's. Nothing else knows of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.errors import InputError
from jaxrl.envs.atari import is_cropped
from jaxrl.envs.host.pools import task_ids
from jaxrl.runs.code import source_key
from jaxrl.runs.logs.tables import EPISODES, Mark, marks_in, read_episodes

Stored = dict[str, Any]
# What a fit without these keys had.
DENSE_MODELS: dict[str, Stored] = {
    "frames": {"model.convolutional": False},
    "gan": {"model.filters": None},
}


def settings(stored: Stored, format: int) -> Stored:
    """Dotted keys, with those added that give the run the behaviour that it had."""
    if stored.get("agent.temperature") and "agent.longest_hold" in stored:
        stored = {"agent.temperature_floor": 1.0} | stored
    stored = DENSE_MODELS.get(str(stored.get("model.name")), {}) | stored
    if format > 1:
        return stored
    had = recipe(stored)
    if stored.get("network.torso") == "impala":
        had.setdefault("network.initializer", "orthogonal")
    # A limit that was unset was not written.
    if {"agent.anneal_to", "agent.warmup_steps"} <= stored.keys():
        had.setdefault("agent.max_grad_norm", None)
    return {key: x for key, x in had.items() if (key, x) != ("eval_max_steps", 27_000)}


def recipe(stored: Stored) -> Stored:
    """The dotted keys of a dataset or a run, with those that Atari has gained."""
    if stored.get("env.id") not in task_ids("atari"):
        return dict(stored)
    chosen = stored.get("env.episodic_life")
    lives = stored.get("env.protocol") != "sticky" if chosen is None else bool(chosen)
    cropped = is_cropped(stored["env.id"], stored.get("env.observation"))
    return {"env.cropped": cropped, "env.envpool_lives": lives} | stored


def record(content: Stored) -> Stored:
    """Of run.json."""
    if content["format"] > 1:
        return content
    sources = content["starts"][-1].get("sources", {})
    return {"code": {source_key(name): digest for name, digest in sources.items()}} | content


def manifest(content: Stored) -> Stored:
    """Of a checkpoint."""
    if content["format"] > 1:
        return content
    notes = content["notes"]
    evaluated = notes.get("evaluated_step") == content["step"] or notes.get("evaluation_due")
    if "settings" in notes:
        notes = notes | {"settings": settings(notes["settings"], content["format"])}
    return content | {"notes": notes, "evaluated": bool(evaluated)}


def unmerged_files(arrays: Path) -> list[Path]:
    """At a path like a glob pattern, format 1 left a folder's database in a subfolder."""
    merged = (arrays / "manifest.ocdbt").exists()
    return [] if merged else list((arrays / "ocdbt.process_0").iterdir())


def mark(summary: Stored, table: str, folder: Path, notes: Callable[[int], Stored]) -> Mark | None:
    """Where a table of episodes ends, for a summary that may not say. `notes` are by step."""
    if stored := summary.get(f"{Path(table).stem}_mark"):
        return Mark(*stored)
    found = marks_in(notes(summary["steps"])).get(table)
    if table == EPISODES:  # There may be no checksum, so the rows must fit the summary.
        episodes = read_episodes(folder, found)
        episodes = episodes[episodes[:, 1] <= summary["steps"]]
        for seed in np.unique(episodes[:, 0]):
            _, steps, returns = episodes[episodes[:, 0] == seed].T
            recent = summary.get("seeds", {}).get(f"{seed:.0f}", {}).get("recent_return")
            fits = not isinstance(recent, float) or np.isclose(
                returns[-20:].mean(), recent, atol=1e-4
            )
            if (np.diff(steps) < 0).any() or not fits:
                raise InputError(
                    f"{folder / table} is not as the run wrote it: rows were changed or sorted"
                )
    return found
