"""Files that a crash leaves old or new but never in part, and that are checked when read."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from jaxrl.core.errors import InputError

PARTIAL = ".partial"

R = TypeVar("R", bound=BaseModel)


class DamagedError(InputError):
    """A checkpoint or a table is not as it was written."""


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise become a local folder with a name such as `gs:`."""
    if scheme := re.match(r"([a-zA-Z][\w+.-]+):/", os.fspath(path)):
        raise InputError(
            f"{scheme[1]}:// is a URL, and jaxrl only uses local paths; mount it first"
        )
    return Path(path).expanduser()


def write_atomically(path: Path, data: bytes) -> None:
    write_together({path: data})


def write_together(files: Mapping[Path, bytes]) -> None:
    """If one of them cannot be written, none changes."""
    drafts = {path: path.with_name(path.name + PARTIAL) for path in files}
    try:
        for path, draft in drafts.items():
            draft.write_bytes(files[path])
            sync(draft)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json_bytes(content))


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def digests(folder: Path) -> dict[str, str | None]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): digest(path) for path in files}


def seal_of(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def check_format(path: Path, number: int, newest: int) -> None:
    if number > newest:
        raise InputError(
            f"{path} has format {number}, from a newer jaxrl; this one reads up to format {newest}"
        )


def read_record(
    path: Path, kind: type[R], newest_format: int, migrate: Callable[[Any], Any] = dict
) -> R:
    """A JSON file that describes its folder."""
    try:
        content = json.loads(path.read_bytes())
        number = int(content["format"])
        record = kind(**migrate(content)) if number <= newest_format else None
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not from jaxrl") from error
    check_format(path.parent, number, newest_format)
    assert record
    return record
