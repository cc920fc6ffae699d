"""Digests of the user's code that a run is made by, so that other code cannot pass for it.

A plug-in's file is one digest. Each factory is another, of its bytecode and of all that it reaches:
the values that it closes over, the globals that it names, and the user's functions among those.
That tells two lambdas on one line apart, and works in a notebook, where there is no file.
"""

import dataclasses
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gymnasium import Space

from jaxrl.core import registry
from jaxrl.core.settings import RunSettings
from jaxrl.envs import gymnasium_games

Code = dict[str, str]  # By the words that a message names each part with.

DEEPEST = 64
_OURS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def identify(config: RunSettings) -> Code:
    """Call it before the factories, which may change what they close over."""
    made_by: dict[str, tuple[Any, ...]] = {
        f"{kind}=": (factory,) for kind, factory in passed_factories(config).items()
    }
    for kind in registry.kinds(config):
        component, selector = registry.selected(config, kind), registry.SELECTORS[kind]
        name = getattr(getattr(config, kind), selector)
        if f"{kind}=" in made_by:
            continue
        if component.plugin:
            made_by[f"the code of {name}"] = component.factory, component.settings
        elif component.factory is gymnasium_games.make:
            made_by[f"the code of {name}"] = gymnasium_games.definition(name)
    files = dict(_source(parts[0]) for parts in made_by.values())
    return {k: x for k, x in files.items() if x} | {k: _digest(x) for k, x in made_by.items()}


def passed_factories(config: RunSettings) -> dict[str, Any]:
    """Those that replace what the settings name."""
    named = {kind: registry.selected(config, kind).factory for kind in registry.kinds(config)}
    passed = config.factories._asdict().items()
    return {kind: f for kind, f in passed if f and f is not named.get(kind)}


def changed(old: Code, new: Code) -> list[str]:
    return [name for name, digest in old.items() if new.get(name, digest) != digest]


def source_key(module: str) -> str:
    return f"the source of {module}"


def _source(factory: Any) -> tuple[str, str | None]:
    """Whatever its line ends. A script is left out, since it holds the rest of an experiment."""
    name = getattr(getattr(factory, "func", factory), "__module__", None) or "__main__"
    path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    if name.partition(".")[0] in ("__main__", "jaxrl", "gymnasium") or not path.is_file():
        return name, None
    return source_key(name), hashlib.sha256(b"\n".join(path.read_bytes().splitlines())).hexdigest()


def _is_users(file: str) -> bool:
    installed = {"site-packages", "dist-packages"} & {*Path(file).parts}
    return not (
        installed or file.startswith("<frozen") or any(map(Path(file).is_relative_to, _OURS))
    )


def _in_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return _is_users(file) if file else name == "__main__" or name not in sys.modules


def _digest(root: Any) -> str:
    seen: dict[int, tuple[Any, bytes]] = {}  # It holds each object, so that no id is used again.

    def digest(thing: Any, depth: int) -> bytes:
        if thing is None or type(thing) in (bool, int, float, complex, str, bytes):
            return hashlib.sha256(thing if type(thing) is bytes else ascii(thing).encode()).digest()
        if id(thing) not in seen:
            seen[id(thing)] = thing, b""  # For a part that leads back to it.
            parts = [digest(x, depth + 1) for x in _parts(thing)] if depth < DEEPEST else []
            parts = sorted(parts) if isinstance(thing, set | frozenset) else parts
            kind = type(thing).__name__.encode()
            seen[id(thing)] = thing, hashlib.sha256(kind + b"".join(parts)).digest()
        return seen[id(thing)][1]

    return digest(root, 0).hex()


def _parts(thing: Any) -> list[Any]:
    """What decides how it behaves. Of a library's own functions and classes, only the name."""
    if isinstance(thing, tuple | list | set | frozenset):
        return list(thing)
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, FunctionType):
        return list(_function_parts(thing))
    if isinstance(thing, ModuleType):
        return [thing.__name__]
    if isinstance(thing, type):
        own = [cls for cls in thing.__mro__ if _in_users_module(cls.__module__)]
        items = (item for cls in own for item in vars(cls).items())
        return [thing.__qualname__, *(x for x in items if _defines_behaviour(*x))]
    if dataclasses.is_dataclass(thing):  # A linen module also has a number of its own.
        return [type(thing), *(getattr(thing, x.name, None) for x in dataclasses.fields(thing))]
    if isinstance(thing, Space):  # Sampling it leaves a random state behind.
        return [repr(thing)]
    if isinstance(thing, property):
        return [thing.fget]
    if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__") or getattr(
        thing, "__func__", 0
    ):
        return [wrapped, getattr(thing, "__self__", None)]
    try:
        reduced = thing.__reduce_ex__(2)
    except Exception:  # An open file or a lock, which pickle would not take either.
        return [type(thing)]
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _defines_behaviour(name: str, value: Any) -> bool:
    return not name.startswith("_") or isinstance(value, FunctionType | staticmethod | classmethod)


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It has no value yet.
            yield None
    if not _is_users(function.__code__.co_filename):
        yield function.__qualname__
        return
    yield function.__code__
    steps = list(_instructions(function.__code__))
    attributes = sorted({x.argval for x in steps if x.opname in ("LOAD_ATTR", "LOAD_METHOD")})
    for name in sorted({x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}):
        yield (value := function.__globals__.get(name))
        if isinstance(value, ModuleType) and _in_users_module(value.__name__):
            yield [vars(value).get(attribute) for attribute in attributes]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
