"""Writes the parts of the docs that come from the code: python docs/generate.py"""

import ast
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.config.descriptions import as_text
from jaxrl.core.extension import extended
from jaxrl.core.registry import SELECTORS, components, find
from jaxrl.core.settings import Settings
from jaxrl.extensions.offline.models.contract import FitConfig
from jaxrl.runs.trainer import Trainer

DOCS = Path(__file__).parent
MARK = "<!-- docs/generate.py writes the rest of this page from the code. -->\n"
FAMILIES = {
    "Atari": "Pong-v5",
    "classic control": "CartPole-v1",
    "Box2D and MuJoCo": "Hopper-v4",
    "Gymnasium": "gymnasium:",
    "Doom": "Basic-v1",
    "Procgen": "MazeEasy-v0",
    "MiniGrid": "MiniGrid-Empty-5x5-v0",
    **{name: name for name in ("Captions", "DuelPong", "Spread", "Explore")},
}


def _table(classes: Mapping[str, type[Settings]], prefix: str) -> Iterator[str]:
    """A row for each key and meaning, with the defaults of the classes that have it."""
    rows: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for owner, cls in classes.items():
        for key, field in cls.model_fields.items():
            if prefix or key not in SELECTORS:
                default = "" if field.is_required() else as_text(field.default)
                rows[key, cls.describe(key)][default and f"`{default}`"].append(owner)
    yield from ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for (key, meaning), defaults in rows.items():
        cells = [
            default if len(owners) == len(classes) else f"{default} ({', '.join(owners)})"
            for default, owners in defaults.items()
        ]
        free = "\\*" * (prefix + key in FitConfig.free_keys)
        yield f"| `{key}`{free} | {'; '.join(cells)} | {meaning} |"


def settings() -> Iterator[str]:
    def built_in(kind: str) -> dict[str, Any]:
        return {name: extended(x.settings) for name, x in components[kind].items() if not x.plugin}

    games = {family: extended(find("env", id).settings) for family, id in FAMILIES.items()}
    tables = [
        ("The run", {"": extended(jaxrl.Config)}, ""),
        ("`env`", games, "env."),
        ("`agent`", built_in("agent"), "agent."),
        ("`network`", built_in("network"), "network."),
        ("Fits", {"": FitConfig}, ""),
        ("`model`", built_in("model"), "model."),
    ]
    for title, classes, prefix in tables:
        yield from ["", f"## {title}", "", *_table(classes, prefix)]


def _entry(name: str, thing: Any, level: int = 3) -> Iterator[str]:
    """Its signature or its fields as the source has them, its docstring, and its methods."""
    lines = textwrap.dedent(inspect.getsource(thing)).splitlines()
    [node] = ast.parse("\n".join(lines)).body
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    docstring = ast.get_docstring(node)
    code = lines[node.lineno - 1 : node.body[0].lineno - 1]
    fields = [x for x in node.body if isinstance(x, ast.AnnAssign)]
    if is_settings := isinstance(thing, type) and issubclass(thing, Settings):
        docstring = f"{docstring} [Settings](settings.md) lists its keys."
    elif fields:
        code += lines[node.body[0].end_lineno : fields[-1].end_lineno]
    source = "\n".join(line for line in code if line).removesuffix(":")
    yield from ["", f"{'#' * level} `{name}`", "", "```python", source, "```"]
    yield from ["", docstring] if docstring else []
    for method in node.body if isinstance(node, ast.ClassDef) and not is_settings else []:
        if (
            isinstance(method, ast.FunctionDef)
            and ast.get_docstring(method)
            and method.name[0] != "_"
        ):
            member = getattr(thing, method.name)
            yield from _entry(f"{name}.{method.name}", getattr(member, "fget", member), level + 1)


def api() -> Iterator[str]:
    public = {name: getattr(jaxrl, name) for name in jaxrl.__all__}
    sections: dict[str, dict[str, Any]] = {
        "Functions": {k: x for k, x in public.items() if inspect.isfunction(x)},
        "Classes": {k: x for k, x in public.items() if inspect.isclass(x)} | {"Trainer": Trainer},
    }
    modules = {f"`{x.__name__}`": x for x in (jaxrl.losses, jaxrl.parts)}
    sections |= {title: {k: getattr(x, k) for k in x.__all__} for title, x in modules.items()}
    for title, members in sections.items():
        yield from ["", f"## {title}"]
        yield from ["", str(modules[title].__doc__).strip()] if title in modules else []
        for name, thing in members.items():
            yield from _entry(name, thing)


def pages() -> dict[Path, str]:
    written = {DOCS / "settings.md": settings(), DOCS / "api.md": api()}
    return {
        path: path.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
        for path, lines in written.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
