"""A folder of checkpoints, one subfolder a step: Orbax items, and a manifest that checks them."""

import contextlib
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.errors import InputError, RunError
from jaxrl.runs import migrations
from jaxrl.runs.process.allocator import keeping_nothing
from jaxrl.runs.storage.arrays import Items
from jaxrl.runs.storage.files import (
    PARTIAL,
    DamagedError,
    check_format,
    digest,
    digests,
    seal_of,
    sync,
    write_json,
)
from jaxrl.runs.storage.orbax import load_arrays, save_arrays
from jaxrl.runs.storage.slices import Slices

# Of run folders and checkpoints. A change that older releases would misread must raise it.
FORMAT = 2
MANIFEST = "checkpoint.json"
REPLAY = "replay"
ITEMS = ("policy", "learner", "environments", REPLAY)
KEEP_REPLAYS = 2


class Checkpoint(NamedTuple):
    step: int
    items: Items
    notes: dict[str, Any]  # What the host knew at that step.
    replay: Slices = ()


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def steps(self) -> list[int]:
        """Newest first."""
        names = [entry.name for entry in self.path.glob("*")]
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def strangers(self) -> list[str]:
        """The names of whatever is in the folder and was not put there by this class."""
        if self.path.is_file():
            return [self.path.name]
        own = rf"\d+|\d+(\.old|\.replay)?{PARTIAL}|\d+\.unused-\w+|\.lock"
        return sorted(e.name for e in self.path.glob("*") if not re.fullmatch(own, e.name))

    @keeping_nothing()
    def save(
        self, checkpoint: Checkpoint, score: float | None = None, evaluated: bool = False
    ) -> None:
        """The checkpoint gets its name only once it is on the disk, and has been read back."""
        draft = self.path / f"{checkpoint.step}{PARTIAL}"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            for name, arrays in checkpoint.items.items():
                if arrays:
                    save_arrays(draft / name, arrays)
            for index, read in enumerate(checkpoint.replay):
                if arrays := read():
                    save_arrays(draft / REPLAY / str(index), arrays, read_back=index == 0)
            content = {
                "format": FORMAT,
                "step": checkpoint.step,
                "score": score,
                "evaluated": evaluated,
                "files": {name: digests(draft / name) for name in ITEMS},
                "notes": checkpoint.notes,
            }
            write_json(draft / MANIFEST, content | {"seal": seal_of(content)})
            for entry in draft.rglob("*"):
                sync(entry)
            draft.rename(self.path / str(checkpoint.step))
            sync(self.path)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(draft, ignore_errors=True)
            raise RunError(
                f"could not save step {checkpoint.step} in {self.path}: {error}"
            ) from error

    def _manifest(self, step: int) -> dict[str, Any]:
        path = self.path / str(step)
        try:
            content = json.loads((path / MANIFEST).read_bytes())
            number, seal = int(content["format"]), content.pop("seal", None)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"checkpoint {path} is damaged: {MANIFEST} is unreadable") from error
        check_format(path, number, FORMAT)
        if seal != seal_of(content) or content["step"] != step:
            raise DamagedError(f"checkpoint {path} is damaged: {MANIFEST} has changed")
        return migrations.manifest(content)

    def rescore(self, step: int, evaluation: float | None) -> None:
        content = self._manifest(step) | {"format": FORMAT, "score": evaluation, "evaluated": True}
        write_json(self.path / str(step) / MANIFEST, content | {"seal": seal_of(content)})

    def load(self, step: int, names: Collection[str] = ITEMS) -> Checkpoint:
        path, manifest = self.path / str(step), self._manifest(step)
        items: Items = {}
        replay: Slices = ()
        for name in names:
            files = manifest["files"].get(name, {})
            if name == REPLAY and files and not (path / name).exists():
                raise DamagedError(
                    f"checkpoint {path} has no replay: only the newest {KEEP_REPLAYS} keep it"
                )
            if any(digest(path / name / file) != saved for file, saved in files.items()):
                raise DamagedError(f"checkpoint {path} is damaged: a file of {name} has changed")
            if name == REPLAY:
                indices = sorted({file.partition("/")[0] for file in files}, key=int)
                replay = [partial(load_arrays, path / name / index) for index in indices]
            else:
                items[name] = load_arrays(path / name) if files else {}
        return Checkpoint(step, items, manifest["notes"], replay)

    def load_newest(
        self,
        names: Collection[str] = ITEMS,
        at_most: float = np.inf,
        check: Callable[[dict[str, Any]], None] = lambda notes: None,
    ) -> Checkpoint:
        """The newest whole checkpoint, with a warning for each damaged one after it.

        `check` may raise a DamagedError over a checkpoint's notes too.
        """
        faults = []
        for step in (step for step in self.steps() if step <= at_most):
            try:
                check(self._manifest(step)["notes"])
                checkpoint = self.load(step, names)
            except DamagedError as damage:
                faults.append(str(damage))
                continue
            for fault in dict.fromkeys(faults):
                warnings.warn(f"{fault}; falling back to step {step:,}", stacklevel=2)
            return checkpoint
        causes = "".join(f"; {fault}" for fault in dict.fromkeys(faults))
        raise InputError(f"there is no whole checkpoint in {self.path}{causes}")

    def notes(self, step: int) -> dict[str, Any]:
        """Nothing, if there is no such checkpoint or it is damaged."""
        try:
            return dict(self._manifest(step)["notes"])
        except DamagedError:
            return {}

    def best(self, strict: bool = False) -> int | None:
        """The step with the highest score; the newest among equals.

        Scores from training count only while there is none from an evaluation. Unless `strict`, a
        damaged checkpoint is passed over.
        """
        ranks = {}
        for step in self.steps():
            with contextlib.suppress(*() if strict else (DamagedError,)):
                if (manifest := self._manifest(step))["score"] is not None:
                    ranks[step] = manifest["evaluated"], manifest["score"]
        return max(ranks, key=ranks.__getitem__, default=None)

    def prune(self, keep: int) -> None:
        """Leaves the newest `keep` and the best, and the replay of only the newest few."""
        for step in set(self.steps()[keep:]) - {self.best()}:
            # Renamed first, so that a crash cannot leave half of it under a step's name.
            (self.path / str(step)).rename(self.path / f"{step}.old{PARTIAL}")
        for step in self.steps()[KEEP_REPLAYS:]:
            if (replay := self.path / str(step) / REPLAY).exists():
                replay.rename(self.path / f"{step}.replay{PARTIAL}")
        for entry in self.path.glob(f"*{PARTIAL}"):
            shutil.rmtree(entry)

    def set_aside_after(self, step: int) -> None:
        """Frees the names of later checkpoints, which could not be used, without deleting them."""
        for later in self.steps():
            if later > step:
                aside = tempfile.mkdtemp(prefix=f"{later}.unused-", dir=self.path)
                (self.path / str(later)).rename(Path(aside) / str(later))
