"""A saved policy's folder. It may be a stranger's, so nothing in it is trusted.

policy.json names a subfolder that has the weights. A save writes a new subfolder and then
replaces that one file, so a kill leaves the old policy or the new.
"""

import json
import math
import os
import re
import shutil
import stat
import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from jaxrl.config import load_config
from jaxrl.config.changes import MAX_REPLICAS
from jaxrl.config.checking import resolve
from jaxrl.config.files import Source, to_toml
from jaxrl.core.errors import InputError, RunError
from jaxrl.core.registry import SELECTORS
from jaxrl.core.settings import Config, Factory, flatten
from jaxrl.core.types import Tree
from jaxrl.core.values import Name
from jaxrl.runs.storage.arrays import Arrays, to_arrays
from jaxrl.runs.storage.files import (
    PARTIAL,
    DamagedError,
    digests,
    read_record,
    seal_of,
    sync,
    write_json,
)
from jaxrl.runs.storage.locks import LOCK, locked
from jaxrl.runs.storage.orbax import chunk_file, save_uncompressed
from jaxrl.runs.stored import Stored, factory_names, plugin_names

FORMAT = 1  # A change that older releases would misread must raise it.
RECORD, WEIGHTS = "policy.json", "weights"
DATA = r"data-[0-9a-f]{16}"
MAX_BYTES, MAX_FILES, MAX_RECORD_BYTES = 2**30, 10_000, 2**22
_OWN_NAME = re.compile(rf"{DATA}|(data|{RECORD}){PARTIAL}|{LOCK}")


class ArrayRecord(BaseModel):
    shape: Annotated[tuple[NonNegativeInt, ...], Field(max_length=32)]
    dtype: Annotated[str, Field(pattern=r"^(bool|bfloat16|float(16|32|64)|u?int(8|16|32|64))$")]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * jnp.dtype(self.dtype).itemsize


class PolicyRecord(BaseModel):
    """policy.json."""

    format: Literal[1]
    step: Annotated[int, Field(ge=0, lt=2**63)]
    settings: dict[Name, Any]
    left_out: list[Name]  # The keys that named the user's files, and were changed for that.
    plugins: list[Name]
    factories: dict[Name, Name]
    arrays: dict[Name, ArrayRecord]  # Each leads with the seed.
    data: Annotated[str, Field(pattern=f"^{DATA}$")]
    files: dict[Name, str]  # The SHA-256 of each file in that subfolder.


def outside(config: Config) -> dict[str, Any]:
    """The keys that name the user's files, with their stand-ins."""
    values = config.flat()
    return {key: x for key, x in config.outside_keys().items() if values[key] != x}


def _portable(config: Config) -> Config:
    return resolve([config.flat(), outside(config)])


def _portable_part(name: str, data: bytes) -> bytes:
    """An extension may keep a further config. Nothing that one names is saved with it."""
    if not name.endswith(".toml"):
        return data
    config = resolve([flatten(tomllib.loads(data.decode()))])
    if needed := [key for key, x in config.outside_keys().items() if x]:
        raise InputError(f"a saved policy cannot have a part with {needed[0]}, as {name} is")
    return to_toml(_portable(config)).encode()


def check_size(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} has {size:,} bytes, and a saved policy may have {MAX_BYTES:,}")


class SavedPolicy(Stored):
    """With `links`, its files may be links, as the Hub's own cache makes them."""

    def __init__(self, path: str | os.PathLike[str], links: bool = False) -> None:
        super().__init__(path)
        self._links = links

    def exists(self) -> bool:
        return os.path.lexists(self.path / RECORD)

    def record(self) -> PolicyRecord:
        return self._record

    @cached_property
    def _record(self) -> PolicyRecord:
        path = self.path / RECORD
        if self._size_of(path) > MAX_RECORD_BYTES:
            raise InputError(f"{path} may have at most {MAX_RECORD_BYTES:,} bytes")
        record = read_record(path, PolicyRecord, FORMAT)
        content = json.loads(path.read_bytes())
        if content.pop("seal", None) != seal_of(content):
            raise DamagedError(f"{path} is damaged: it has changed since it was saved")
        check_size(sum(x.nbytes for x in record.arrays.values()), self.path)
        self._check_files(self.path / record.data, record.files)
        return record

    def _size_of(self, path: Path) -> int:
        """A link could lead anywhere, and a pipe or a device might never end."""
        try:
            facts = path.stat(follow_symlinks=self._links)
        except OSError as error:
            raise DamagedError(f"{self.path} is damaged: {path}: {error.strerror}") from None
        if not (stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode)):
            raise InputError(f"{path} is a link or a device, which a saved policy may not hold")
        return facts.st_size

    def _check_files(self, folder: Path, saved: Mapping[str, str]) -> None:
        size = self._size_of(folder)
        for count, path in enumerate(folder.rglob("*")):
            if count >= MAX_FILES:
                raise InputError(f"{folder} may have at most {MAX_FILES:,} files")
            size += self._size_of(path)
        check_size(size, folder)
        found = digests(folder)
        if odd := [name for name, x in saved.items() if found.get(name) != x]:
            raise DamagedError(f"{self.path} is damaged: {odd[0]} is missing or has changed")

    def source(self) -> Source:
        return Source(self.path.name, [self.record().settings], {})

    @property
    def files_folder(self) -> Path:
        return self.path / self.record().data

    def config(self, **factories: Factory | None) -> Config:
        config = super().config(**factories)
        self._check_seeds(config)
        named = list(outside(config))
        for part in map(load_config, self.files_folder.glob("*.toml")):
            named += [key for key in part.outside_keys() if part.flat()[key]]
        if named:
            raise InputError(f"{self.path}: {named[0]} names something outside the saved policy")
        return config

    def _check_seeds(self, config: Config) -> None:
        if len(config.seeds) > MAX_REPLICAS:
            raise InputError(f"{self.path}: a saved policy may have {MAX_REPLICAS:,} seeds")

    def arrays(self) -> Arrays:
        """Orbax's own records could send it to other files, so the numbers are read directly."""
        record, arrays = self.record(), {}
        for name, array in record.arrays.items():
            file = f"{WEIGHTS}/{chunk_file(name, len(array.shape))}"
            path = self.files_folder / file
            if file not in record.files or path.stat().st_size != array.nbytes:
                raise DamagedError(f"{self.path} is damaged: {name} has not the size of its shape")
            arrays[name] = np.fromfile(path, jnp.dtype(array.dtype)).reshape(array.shape)
        return arrays

    def save(self, config: Config, params: Tree, step: int, files: Mapping[str, bytes]) -> None:
        arrays = to_arrays(params)
        if not all(jnp.isfinite(x).all() for x in arrays.values()):
            raise RunError("a weight is not finite, so the policy was not saved")
        check_size(sum(x.nbytes for x in arrays.values()), "the policy")
        self._check_seeds(config)
        content = {
            "format": FORMAT,
            "step": step,
            "settings": flatten(_portable(config).written()),
            "left_out": sorted(outside(config).keys() - config.free_keys),
            "plugins": plugin_names(config),
            "factories": {k: x for k, x in factory_names(config).items() if k in SELECTORS},
            "arrays": {k: {"shape": x.shape, "dtype": x.dtype.name} for k, x in arrays.items()},
        }
        files = {name: _portable_part(name, data) for name, data in files.items()}
        self._check_free()
        with locked(self.path):
            self._check_free()
            try:
                self._write(content, arrays, files)
            except (OSError, ValueError) as error:  # TensorStore's full disk is a ValueError.
                raise RunError(f"could not save a policy in {self.path}: {error}") from error
            finally:
                shutil.rmtree(self.path / f"data{PARTIAL}", ignore_errors=True)

    def _check_free(self) -> None:
        """Beside a policy there may be anything, such as its card. Only its own files change."""
        if self.exists():
            read_record(self.path / RECORD, PolicyRecord, FORMAT)
        elif others := [x.name for x in self.path.glob("*") if not _OWN_NAME.fullmatch(x.name)]:
            raise InputError(f"{self.path} holds other files, such as {min(others)}")

    def _write(self, content: dict[str, Any], arrays: Arrays, files: Mapping[str, bytes]) -> None:
        draft = self.path.absolute() / f"data{PARTIAL}"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        if arrays:
            save_uncompressed(draft / WEIGHTS, arrays)
        for name, data in files.items():
            (draft / name).write_bytes(data)
        for entry in draft.rglob("*"):
            sync(entry)
        content |= {"data": f"data-{os.urandom(8).hex()}", "files": digests(draft)}
        draft.rename(self.path / content["data"])
        sync(self.path)
        write_json(self.path / RECORD, content | {"seal": seal_of(content)})
        sync(self.path)
        for entry in self.path.iterdir():
            if re.fullmatch(DATA, entry.name) and entry.name != content["data"]:
                shutil.rmtree(entry)
