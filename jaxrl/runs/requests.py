"""Whether a folder's run is the one that is asked for. One command has one result."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxrl.config.changes import Point, differences, folder_name
from jaxrl.core.errors import InputError
from jaxrl.core.settings import Config, RunSettings
from jaxrl.envs.host.emulators import InexactReplay
from jaxrl.runs.code import Code, changed
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.logs.tables import EVALUATIONS, read_rows
from jaxrl.runs.storage.files import PARTIAL
from jaxrl.runs.storage.locks import LOCK
from jaxrl.runs.stored import factory_names

ELSEWHERE = "choose another folder with --out"
ACCEPT = "--accept-changes (in Python, accept_changes=True)"
SCHEDULE_OF_EVALUATIONS = {"eval_every", "eval_starts", "eval_episodes"}


class Request(NamedTuple):
    """What is asked of a run, beside its settings."""

    code: Code
    sweep: list[Point]
    resume: bool = False  # It is named by its folder, and so may be extended.
    accept_changes: bool = False


def default_folder(config: Config, request: Request) -> Path:
    """It is named from the settings. A trial that differs in anything else has a longer name."""
    usual = Path("runs", folder_name(config, request.sweep))
    passed = {name: digest for name, digest in request.code.items() if name.endswith("=")}
    scoring = {k: config.flat().get(k) for k in config.evaluation_keys | SCHEDULE_OF_EVALUATIONS}
    trial = json.dumps([config.total_steps, passed, scoring], sort_keys=True)
    own = usual.with_name(f"{usual.name}-{hashlib.sha256(trial.encode()).hexdigest()[:8]}")

    def is_another_trial(folder: RunFolder) -> bool:
        record = folder.record()
        other_code = changed(record.code, passed) and not request.accept_changes
        if other_code or record.factories.keys() != factory_names(config).keys():
            return True
        stored, fixed = folder.config(**config.factories._asdict()), _fixed_keys(folder, config)
        rescored = any(stored.flat().get(key) != scoring[key] for key in fixed)
        return rescored or record.lengths != [config.total_steps]

    held = (RunFolder(x.parent) for x in [*usual.glob("run.json"), *usual.glob("*=*/run.json")])
    return own if own.exists() or any(map(is_another_trial, filter(_has_trained, held))) else usual


def check_usable(folder: RunFolder, config: RunSettings, request: Request) -> None:
    """Refuses unless the folder is new, empty, or holds this same run. Writes nothing."""
    path = folder.path
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; {ELSEWHERE}")
    others = {entry.name for entry in path.glob("*") if not _is_draft(entry.name)} - {LOCK}
    if not folder.holds_run():
        if others:
            raise InputError(f"{path} holds other files, such as {min(others)}; {ELSEWHERE}")
        return
    if others == {"run.json"}:  # Killed between its first two files.
        return
    folder.check_unedited(config.free_keys)
    if changes := _other_settings(folder, config, request):
        advice = "" if request.resume else f"; to go on with that one, use jaxrl resume {path}"
        raise InputError(
            f"{path} holds a run with other settings: {'; '.join(changes)}. "
            f"To start a new one, {ELSEWHERE}{advice}"
        )
    check_code(folder, request)


def check_code(folder: RunFolder, request: Request) -> None:
    edits = changed(folder.record().code, request.code)
    if edits and _has_trained(folder) and not request.accept_changes:
        raise InputError(
            f"{edits[0]} has changed since {folder.path} trained, so it may be another algorithm "
            f"or game. To start anew, {ELSEWHERE}; if the change is harmless, give {ACCEPT}"
        )


def accept_code(folder: RunFolder, request: Request) -> None:
    if request.accept_changes and folder.holds_run():
        code = folder.record().code
        if edits := changed(code, request.code):
            folder.accept(code | {name: request.code[name] for name in edits})


@contextmanager
def exact_replay(accept_changes: bool) -> Iterator[None]:
    """Around the restoring of a state. Games that are under way would end as other games."""
    with warnings.catch_warnings():
        if not accept_changes:
            warnings.simplefilter("error", InexactReplay)
        try:
            yield
        except InexactReplay as fault:
            raise InputError(f"{fault}. To go on all the same, give {ACCEPT}") from None


def _is_draft(name: str) -> bool:
    return name.endswith(PARTIAL) and name.removesuffix(PARTIAL).endswith(
        (".json", ".toml", ".txt")
    )


def _has_trained(folder: RunFolder) -> bool:
    return bool(folder.checkpoints.steps() or folder.summary().get("status") == "finished")


def _fixed_keys(folder: RunFolder, config: RunSettings) -> set[str]:
    """The free keys that its evaluations so far depend on."""
    if not isinstance(config, Config):
        return set()
    evaluated = (folder.path / EVALUATIONS).exists() and read_rows(folder.path / EVALUATIONS)
    fixed = set(config.evaluation_keys if evaluated else ())
    return fixed | SCHEDULE_OF_EVALUATIONS if folder.is_finished(config) else fixed


def _other_settings(folder: RunFolder, config: RunSettings, request: Request) -> list[str]:
    record = folder.record()
    if isinstance(config, Config):
        saved: RunSettings = folder.config(**config.factories._asdict())
    elif folder.other_kind():
        saved = folder.any_config()
    else:
        raise InputError(f"{folder.path} holds an agent; {ELSEWHERE}")
    free = config.free_keys - _fixed_keys(folder, config)
    changes = differences(saved, config, ignored={*free, "total_steps"})
    if config.total_steps < record.lengths[-1]:
        changes.append(f"total_steps is {record.lengths[-1]} there, and may only be raised")
    elif record.lengths != [config.total_steps] and not request.resume:
        lengths = " and then ".join(map(str, record.lengths))
        changes.append(
            f"total_steps was {lengths} there and is {config.total_steps} here, and only "
            "resume extends a run, since its schedules then differ from a new one's"
        )
    if record.sweep != request.sweep:
        changes.append(f"the sweep is {record.sweep} there and {request.sweep} here")
    asked = factory_names(config)
    for kind in sorted(record.factories | asked):
        old, new = record.factories.get(kind, "built in"), asked.get(kind, "built in")
        # The same function has another module's name when its file is run as a script.
        if old.rpartition(".")[2] != new.rpartition(".")[2]:
            changes.append(f"{kind}= is {old} there and {new} here")
    return changes
