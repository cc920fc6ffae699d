"""What earlier formats stored, as today's. Nothing else knows of them."""

from typing import Any

from jaxrl.envs.atari import is_cropped
from jaxrl.envs.host.pools import task_ids
from jaxrl.runs.code import source_key

Stored = dict[str, Any]


def settings(stored: Stored, format: int) -> Stored:
    """Dotted keys, with those added that give the run the behaviour that it had."""
    if stored.get("agent.temperature") and "agent.longest_hold" in stored:
        stored = {"agent.temperature_floor": 1.0} | stored
    if format > 1:
        return stored
    had = recipe(stored)
    if stored.get("network.torso") == "impala":
        had.setdefault("network.initializer", "orthogonal")
    if {
        "agent.anneal_to",
        "agent.warmup_steps",
    } <= stored.keys():  # A limit that was unset was not written.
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
