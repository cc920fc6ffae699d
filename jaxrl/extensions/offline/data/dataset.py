"""A dataset's folder: NumPy shards, and a manifest that lists and checks them."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from jaxrl.core.errors import InputError
from jaxrl.extensions.offline.models.contract import DatasetSpec
from jaxrl.runs.storage.arrays import Arrays
from jaxrl.runs.storage.files import digest, local_path, read_record, write_atomically, write_json

FORMAT = 1
MANIFEST = "dataset.json"
SPLITS = ("training", "validation", "test")


def split_of(game: np.ndarray) -> np.ndarray:
    """An index into SPLITS: of each ten games, the second validates and the third tests."""
    return np.where(game % 10 < len(SPLITS), game % 10, 0)


def pair_starts(arrays: Arrays, split: str) -> np.ndarray:
    """[T - 1, B]: the rows of a split whose next row follows from their action."""
    return (split_of(arrays["game"]) == SPLITS.index(split))[:-1] & ~arrays["last"][:-1]


class Shard(BaseModel):
    name: str = Field(pattern=r"^[\w-]+\.npz$")
    size: int
    sha256: str
    pairs: dict[str, int]  # By split.


class Manifest(BaseModel):
    format: int = FORMAT
    facts: DatasetSpec
    recipe: dict[str, Any]  # All that decided the play.
    steps: int = 0
    shards: list[Shard] = []

    @property
    def finished(self) -> bool:
        return bool(self.steps >= self.recipe["steps"])


class Dataset:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def manifest(self) -> Manifest:
        if not self.exists():
            raise InputError(
                f"{self.path} is not from jaxrl collect: there is no {self.path / MANIFEST}"
            )
        return read_record(self.path / MANIFEST, Manifest, FORMAT)

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self.path / MANIFEST, manifest.model_dump())

    def write_shard(self, index: int, arrays: Arrays, game: str) -> Shard:
        name, file = f"shard-{index:06}.npz", io.BytesIO()
        np.savez_compressed(file, allow_pickle=False, env_id=np.str_(game), **arrays)
        data = file.getvalue()
        write_atomically(self.path / name, data)
        pairs = {split: int(pair_starts(arrays, split).sum()) for split in SPLITS}
        sha256 = hashlib.sha256(data).hexdigest()
        return Shard(name=name, size=len(data), sha256=sha256, pairs=pairs)

    def read(self, shard: Shard, names: Iterable[str]) -> Arrays:
        """Checked each time, since a file may change while a fit goes on."""
        self._check(shard)
        with np.load(self.path / shard.name) as arrays:
            return {name: arrays[name] for name in names}

    def checked_manifest(self) -> Manifest:
        """The manifest, if the shards are those that it lists and no others."""
        manifest = self.manifest()
        for shard in manifest.shards:
            self._check(shard)
        listed = {shard.name for shard in manifest.shards}
        for path in sorted(self.path.glob("*.npz")):
            if path.name not in listed:
                self._check_game(path)
                raise InputError(f"{path} is not listed in {MANIFEST}; move it away")
        if not manifest.finished:
            raise InputError(
                f"{self.path} has only {manifest.steps:,} of {manifest.recipe['steps']:,} steps; "
                "give its jaxrl collect command again to finish it"
            )
        return manifest

    def _check(self, shard: Shard) -> None:
        path = self.path / shard.name
        if digest(path) == shard.sha256:
            return
        if not path.is_file():
            raise InputError(f"{path} is missing")
        self._check_game(path)
        if (size := path.stat().st_size) < shard.size and not zipfile.is_zipfile(path):
            raise InputError(f"{path} is cut off: it has {size:,} of its {shard.size:,} bytes")
        raise InputError(f"{path} is not the file that {MANIFEST} lists: it has changed")

    def _check_game(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                theirs = str(np.load(file)["env_id"])
        except Exception:  # Whatever else is wrong with it, the caller says.
            return
        if theirs != (ours := self.manifest().facts.game):
            raise InputError(
                f"{path} is from {theirs}, and its dataset from {ours}: games cannot mix"
            )
