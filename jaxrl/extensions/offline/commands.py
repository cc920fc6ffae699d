"""The commands that record play and fit models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxrl.arguments import EvalSeed, Overrides, Plugins, pairs
from jaxrl.config import load
from jaxrl.config.checking import read_count
from jaxrl.extensions.offline.config import load_fit_config, resolve_fit, stored_config
from jaxrl.extensions.offline.data.collect import collect as collect_play
from jaxrl.extensions.offline.fits import launch
from jaxrl.extensions.offline.models.contract import FitConfig
from jaxrl.runs.code import identify
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.process.display import say
from jaxrl.runs.requests import Request


def collect(
    source: Annotated[str, Argument(metavar="SOURCE", help="DIR, DIR@CHECKPOINT or random.")],
    steps: Annotated[str, Option(metavar="N", help="Over all the environments.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the dataset goes.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as env.id=Pong.")
    ] = None,
    epsilon: Annotated[float, Option(min=0, max=1, help="The share of random actions.")] = 0.1,
    seed: EvalSeed = 0,
    frame_size: Annotated[
        int | None, Option(min=8, max=160, metavar="N", help="By default env.frame_size.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Record a saved policy's play, or random play, as a dataset."""
    count = read_count("--steps", steps)
    manifest = collect_play(source, pairs(overrides), out, count, epsilon, seed, frame_size)
    say(f"{out}: {manifest.steps:,} steps of {manifest.facts.game}")


def fit(
    source: Annotated[str, Argument(metavar="PRESET|FILE", help="Such as ram/best.")],
    data: Annotated[Path, Option(metavar="DIR", help="From jaxrl collect, or a .npz of images.")],
    out: Annotated[Path, Option(metavar="DIR", help="The fit's folder.")],
    overrides: Overrides = None,
    seeds: Annotated[str | None, Option(metavar="SEED", help="The training seed.")] = None,
    plugin: Plugins = None,
) -> None:
    """Fit a model to recorded play, or go on with the fit that this same command began."""
    given = {"data": str(data)} | ({} if seeds is None else {"seeds": seeds})
    config = load_fit_config(source, pairs(overrides) | given)
    _fit(config, RunFolder(out), Request(identify(config), []))


def resume(path: Path, overrides: Mapping[str, Any], accept_changes: bool) -> None:
    folder = RunFolder(path)
    stored_config(folder)  # Says which plug-ins it needs.
    config = load(resolve_fit, folder.source(), overrides)
    _fit(config, folder, Request(identify(config), [], True, accept_changes))


def _fit(config: FitConfig, folder: RunFolder, request: Request) -> None:
    launch.start(config, folder, request)
    summary = folder.summary()
    say(f"{folder.path}: {summary['steps']:,} steps in {summary['seconds']:.0f} s")
    say(
        f"  held-out loss {summary['test']['loss']:.4g}, baseline {summary['baseline']['loss']:.4g}"
    )
