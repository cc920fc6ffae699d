"""Presets and config files, as flat settings by dotted key."""

import io
import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from jaxrl.core.errors import InputError, unknown
from jaxrl.core.settings import RunSettings, flatten

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package, and a checkout has them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

MAX_BYTES, MAX_LINE = 256_000, 4_000  # A line's keys take time by the square of their depth.

_TEXT_OR_BOOLEAN = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*)|\b(true|false)\b""", re.I)


def presets() -> dict[str, Path]:
    paths = sorted(PRESETS.rglob("*.toml"))
    return {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in paths}


def describe(preset: Path) -> str:
    """A preset's first line is a comment that describes it."""
    return preset.read_text("utf-8").partition("\n")[0].removeprefix("# ")


class Source(NamedTuple):
    """What a preset or a file said when it was read."""

    name: str  # The default label.
    inherited: list[dict[str, Any]]  # Layers from presets, or from a run's own record.
    own: dict[str, Any]  # From the user's file.

    @property
    def layers(self) -> list[dict[str, Any]]:
        return [*self.inherited, self.own]


def read_source(source: str | os.PathLike[str]) -> Source:
    name, known = os.fspath(source), presets()
    path = known.get(name) or Path(name).expanduser()
    if name not in known:
        if path.is_dir():
            raise InputError(f"{path} is a folder; expected a preset or a TOML file")
        if not path.exists():
            if path.suffix or path.is_absolute():
                raise InputError(f"there is no config file {name}")
            raise unknown("preset", name, known)
    values, inherited = read_toml(path), []
    if "base" in values:
        if (base := str(values.pop("base"))) not in known:
            raise InputError(f"{path}: {unknown('base preset', base, known)}")
        inherited = [{"label": base}, *read_source(base).inherited]
    if name in known:
        return Source(name, [*inherited, values], {})
    if path.name == "config.toml" and path.with_name("run.json").exists():
        return Source(path.stem, [*inherited, values], {})
    return Source(path.stem, inherited, values)


def read_toml(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        raise InputError(f"{path}: TOML is expected, not {path.suffix[1:].upper()}")
    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise InputError(f"{path}: a config may have at most {MAX_BYTES:,} bytes")
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {number} is not UTF-8; save the file as UTF-8") from None
    for number, line in enumerate(text.splitlines(), start=1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}: line {number} is longer than {MAX_LINE:,} characters")
    # Python's True and False are no TOML, but nobody means anything else by them.
    text = _TEXT_OR_BOOLEAN.sub(lambda match: match[1] or match[2].lower(), text)
    try:
        return flatten(tomllib.loads(text + "\n"))  # So that an error at the end has a line.
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: TOML is expected, and this is not: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its tables or lists are nested too deeply") from None


def to_toml(config: RunSettings) -> str:
    return tomli_w.dumps(config.written())
