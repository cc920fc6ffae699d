"""The arguments that the commands share, those of the extensions too."""

import importlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxrl.core.errors import InputError


def import_plugins(modules: list[str] | None) -> list[str] | None:
    """Takes a module's name, looking in the working directory too, or the path of a file."""
    for name in modules or []:
        path = Path(name)
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        sys.path.insert(0, str(folder.absolute()))
        if not all(part and "/" not in part for part in module.split(".")):
            raise InputError(f"--plugin {name} should be a module's name or a .py file")
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import --plugin {name}: {error}") from None
    return modules


Folder = Annotated[Path, Argument(metavar="DIR", help="A run's folder.")]
PolicySource = Annotated[
    str,
    Argument(metavar="SOURCE", help="A run, a saved policy, pretrained/GAME or hf://OWNER/NAME."),
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as agent.gamma=0.98.")
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE",
        callback=import_plugins,
        help="Import a module that registers an agent, network or environment.",
    ),
]
Seeds = Annotated[str | None, Option(metavar="LIST", help="Training seeds, such as 0,1,2 or 0-9.")]
Which = Annotated[str, Option(metavar="latest|best|STEP", help="The checkpoint to play.")]
Greedy = Annotated[bool, Option("--greedy", help="Always take the likeliest action.")]
EvalSeed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes the episodes.")]
Video = Annotated[Path | None, Option(help="Record an episode as .mp4 or .gif.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
AcceptChanges = Annotated[
    bool,
    Option(
        "--accept-changes",
        help="Go on though your code was edited, or the environments do not replay exactly.",
    ),
]
Devices = Annotated[int | None, Option(metavar="N", help="Spread seeds, then shards, over N.")]
Coordinator = Annotated[str | None, Option(metavar="HOST:PORT", help="Where process 0 listens.")]
Processes = Annotated[int | None, Option(min=1, metavar="N", help="How many share this run.")]
ProcessId = Annotated[int | None, Option(metavar="I", help="Which this one is, from 0.")]
Slurm = Annotated[bool, Option("--slurm", help="Take those three from srun's variables.")]


def pairs(words: Sequence[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words or []:
        key, equals, value = (part.strip() for part in word.partition("="))
        if not equals:
            raise InputError(f"expected key=value, not {word!r}")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        values[key] = value[1:-1] if quoted else value
    return values


def sweep_axes(sweeps: Sequence[str] | None) -> dict[str, list[str]]:
    """Reads each KEY=A,B. A value that is a list has brackets."""
    axes = {key: re.split(r",(?![^\[]*\])", values) for key, values in pairs(sweeps).items()}
    if len(axes) < len(sweeps or []):
        raise InputError("--sweep names a key twice; give all its values at once, as in KEY=A,B")
    return axes
