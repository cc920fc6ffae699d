"""Runs share a label only if nothing that shapes their scores differs."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from jaxrl.config.checking import settings_class
from jaxrl.config.descriptions import as_text
from jaxrl.core.errors import InputError
from jaxrl.core.extension import extended
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config
from jaxrl.reports.references import ScoredBy
from jaxrl.runs.folder import Record
from jaxrl.runs.requests import SCHEDULE_OF_EVALUATIONS

if TYPE_CHECKING:
    from jaxrl.reports.results import Result

Making = dict[str, Any]  # How a run was made: its settings by dotted key, and its code.

LENGTHS, CODE = "total_steps", "code"
# These change no more than a run's random numbers and rounding.
HARMLESS = {"seeds", "deterministic", "shards", "half_batches", "label"}
OF_ITS_GAME = {"env.id", "env.cropped", "env=", "target_return", "target_by", LENGTHS}
APART = "give one another label in its config.toml, or name only one of them"


def making(settings: Mapping[str, Any], record: Record, scored_by: ScoredBy) -> Making:
    values = _defaults(settings) | {k: _as_tuple(x) for k, x in settings.items()}
    free = set(Config.free_keys - {"label"})
    if scored_by == "evaluation":
        free -= Config.evaluation_keys
    if values["target_by"] == "evaluation":  # They decide when it stops.
        free -= Config.evaluation_keys | SCHEDULE_OF_EVALUATIONS
    passed = {f"{kind}=": name.rpartition(".")[2] for kind, name in record.factories.items()}
    extended_at = [
        x.step for before, x in pairwise(record.starts) if x.total_steps > before.total_steps
    ]
    return (
        {key: x for key, x in values.items() if key not in free}
        | passed
        | {
            LENGTHS: " and then ".join(map(str, record.lengths)),
            "the step at which it was extended": tuple(extended_at) or None,
            CODE: record.code | record.starts[0].loaded,
        }
    )


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else None if value == "none" else value


def _defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A key that a file lacks is unset, or newer than the file. A plug-in's may not be known."""
    classes = {"": extended(Config)}
    for kind, selector in SELECTORS.items():
        try:
            classes[f"{kind}."] = settings_class(kind, settings[f"{kind}.{selector}"])
        except (KeyError, InputError):
            continue
    return {
        prefix + key: _as_tuple(field.default)
        for prefix, cls in classes.items()
        for key, field in cls.model_fields.items()
        if not field.is_required()
    }


def check_pool(label: str, games: Mapping[str, Sequence["Result"]]) -> None:
    _check_terms(label, [x for results in games.values() for x in results if x.terms.rules])
    for results in games.values():
        _check_terms(label, results)
        for first, second in pairwise(results):
            _check_making(label, first, second)
            if first.seed == second.seed:
                raise InputError(
                    f"{label!r} would count seed {first.seed} twice: it is in {first.folder} and "
                    f"in {second.folder}; {APART}"
                )
    leaders = [results[0] for results in games.values()]
    for index, first in enumerate(leaders):
        for second in leaders[index + 1 :]:
            _check_making(label, first, second)


def _check_terms(label: str, results: Sequence["Result"]) -> None:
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
                    f"{other.folder}; {APART}"
                )


def _check_making(label: str, first: "Result", second: "Result") -> None:
    ours, theirs = first.making, second.making
    keys = (ours.keys() | theirs.keys()) - HARMLESS - {CODE}
    parts = ours[CODE].keys() & theirs[CODE].keys()
    if first.terms.game != second.terms.game:  # Each family of games has keys of its own.
        keys -= OF_ITS_GAME | {k for k in ours.keys() ^ theirs.keys() if k.startswith("env.")}
        parts -= OF_ITS_GAME
    odd = [
        f"{key} ({as_text(ours.get(key))} and {as_text(theirs.get(key))})"
        for key in sorted(keys)
        if ours.get(key) != theirs.get(key)
    ]
    odd += [part for part in sorted(parts) if ours[CODE][part] != theirs[CODE][part]]
    if odd:
        raise InputError(
            f"{label!r} would pool {first.folder} and {second.folder}, which differ in "
            f"{', '.join(odd)}; {APART}"
        )
