"""The command line: arguments in, one call out."""

import importlib
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxrl.api import load_policy
from jaxrl.config import load_config, load_fit_config, override
from jaxrl.config.changes import sweep_points
from jaxrl.config.checking import read_count
from jaxrl.config.files import describe, presets
from jaxrl.errors import InputError, RunError
from jaxrl.fits import launch as fits
from jaxrl.fits.collect import collect as collect_play
from jaxrl.reports import standings, write_report
from jaxrl.runs import hosts, launch, screens
from jaxrl.runs.assess import assess
from jaxrl.runs.compile_cache import keep_compiled_programs
from jaxrl.runs.display import say
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.policies import load_policies
from jaxrl.runs.tournament import round_robin
from jaxrl.runs.verify import verify as verify_run

app = typer.Typer(
    help="Deep reinforcement learning for Atari as pure JAX functions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _import_plugins(modules: list[str] | None) -> list[str] | None:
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
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as agent.gamma=0.98.")
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE",
        callback=_import_plugins,
        help="Import a module that registers an agent, network or environment.",
    ),
]
Seeds = Annotated[str | None, Option(metavar="LIST", help="Training seeds, such as 0,1,2 or 0-9.")]
Which = Annotated[str, Option(metavar="latest|best|STEP", help="The checkpoint to play.")]
Greedy = Annotated[bool, Option("--greedy", help="Always take the likeliest action.")]
EvalSeed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes the episodes.")]
Video = Annotated[Path | None, Option(help="Record an episode as .mp4 or .gif.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Devices = Annotated[int | None, Option(metavar="N", help="Spread seeds, then shards, over N.")]
Coordinator = Annotated[str | None, Option(metavar="HOST:PORT", help="Where process 0 listens.")]
Processes = Annotated[int | None, Option(min=1, metavar="N", help="How many share this run.")]
ProcessId = Annotated[int | None, Option(metavar="I", help="Which this one is, from 0.")]
Slurm = Annotated[bool, Option("--slurm", help="Take those three from srun's variables.")]


def _pairs(words: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words or []:
        key, equals, value = (part.strip() for part in word.partition("="))
        if not equals:
            raise InputError(f"expected key=value, not {word!r}")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        pairs[key] = value[1:-1] if quoted else value
    return pairs


def _summarize(folders: list[RunFolder]) -> None:
    for folder in folders:
        summary = folder.summary()
        say(
            f"{folder.path}: {summary['steps']:,} steps in {summary['seconds']:.0f} s, "
            f"{summary['steps_per_second']:,.0f} steps/s"
        )
        for seed, result in summary["seeds"].items():
            if result["recent_return"] is not None:
                say(f"  seed {seed}: recent score {result['recent_return']:.2f}")


def _summarize_fit(folder: RunFolder) -> None:
    summary = folder.summary()
    say(f"{folder.path}: {summary['steps']:,} steps in {summary['seconds']:.0f} s")
    say(
        f"  held-out loss {summary['test']['loss']:.4g}, baseline {summary['baseline']['loss']:.4g}"
    )


@app.command("list")
def list_presets() -> None:
    """List the presets."""
    width = max(map(len, presets()))
    for name, path in presets().items():
        print(f"{name:{width}}  {describe(path)}")


@app.command()
def train(
    source: Annotated[str, Argument(metavar="PRESET|FILE", help="A preset or a TOML file.")],
    overrides: Overrides = None,
    seeds: Seeds = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, under runs/.")] = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Train each value of a float at once.")
    ] = None,
    plugin: Plugins = None,
    devices: Devices = None,
    coordinator: Coordinator = None,
    num_processes: Processes = None,
    process_id: ProcessId = None,
    slurm: Slurm = False,
) -> None:
    """Train an agent, or go on with the run that this same command began."""
    config = load_config(source, _pairs(overrides) | ({} if seeds is None else {"seeds": seeds}))
    axes = {key: values.split(",") for key, values in _pairs(sweep).items()}
    if len(axes) < len(sweep or []):
        raise InputError("--sweep names a key twice; give all its values at once, as in KEY=A,B")
    points = sweep_points(config, axes)
    hosts.connect(coordinator, num_processes, process_id, slurm)
    _summarize(launch.start(config, out, points, devices))


@app.command()
def resume(
    folder: Folder,
    overrides: Overrides = None,
    plugin: Plugins = None,
    devices: Devices = None,
    coordinator: Coordinator = None,
    num_processes: Processes = None,
    process_id: ProcessId = None,
    slurm: Slurm = False,
) -> None:
    """Go on with a run, a sweep or a fit exactly where it stopped."""
    if (run := RunFolder(folder)).holds_fit():
        if devices or coordinator or num_processes or process_id or slurm:
            raise InputError(f"{folder} holds a fit, which runs on one device")
        fits.resume(run, _pairs(overrides))
        return _summarize_fit(run)
    hosts.connect(coordinator, num_processes, process_id, slurm)
    _summarize(launch.resume(folder, _pairs(overrides), devices))


@app.command("eval")
def evaluate(
    folder: Folder,
    episodes: Annotated[int, Option(min=1, max=10**6, help="For each seed.")] = 10,
    seeds: Seeds = None,
    eval_seed: EvalSeed = 0,
    checkpoint: Which = "latest",
    greedy: Greedy = False,
    video: Video = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Play whole episodes with a run's saved policies."""
    run = RunFolder(folder)
    config = run.config()
    chosen = config.seeds if seeds is None else override(config, {"seeds": seeds}).seeds
    result = assess(
        load_policies(run, config, chosen, checkpoint), episodes, eval_seed, greedy, video
    )
    if as_json:
        print(json.dumps(result))
        return
    print(f"{config.env.id} at step {result['step']:,}, {result['actions']} actions")
    for seed, played in result["seeds"].items():
        span = f"{min(played['returns']):g} to {max(played['returns']):g}"
        print(f"seed {seed}: mean {played['mean_return']:.2f} over {episodes} episodes ({span})")


@app.command()
def watch(
    folder: Folder,
    fps: Annotated[int | None, Option(min=1, help="Steps a second; real time by default.")] = None,
    seed: Annotated[int | None, Option("--seeds", help="The training seed to play.")] = None,
    checkpoint: Which = "latest",
    greedy: Greedy = False,
    plugin: Plugins = None,
) -> None:
    """Watch a saved policy play in a window."""
    screens.watch(load_policy(folder, seed, checkpoint), fps, greedy)


@app.command()
def match(
    players: Annotated[
        list[str], Argument(metavar="A B...", help="DIR, DIR@CHECKPOINT, scripted or random.")
    ],
    episodes: Annotated[int, Option(min=1, max=10**6, help="Rallies for each pair.")] = 100,
    eval_seed: EvalSeed = 0,
    video: Video = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Play two-player Pong between two players, or a round robin between more."""
    results = round_robin(players, episodes, eval_seed, video)
    if as_json:
        print(json.dumps(standings.as_data(players, results)))
    else:
        print(standings.as_text(players, results))


@app.command()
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
    manifest = collect_play(source, _pairs(overrides), out, count, epsilon, seed, frame_size)
    say(f"{out}: {manifest.steps:,} steps of {manifest.facts.game}")


@app.command()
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
    fits.start(load_fit_config(source, _pairs(overrides) | given), RunFolder(out))
    _summarize_fit(RunFolder(out))


@app.command()
def verify(
    folder: Folder,
    steps: Annotated[str | None, Option(metavar="N", help="Stop after this many steps.")] = None,
    plugin: Plugins = None,
) -> None:
    """Train a run again, and exit with 0 only if every fingerprint is the same."""
    print(verify_run(folder, None if steps is None else read_count("--steps", steps)))


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, or folders of runs.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the report goes.")],
    last: Annotated[int, Option(min=1, metavar="N", help="A score's training episodes.")] = 100,
    plugin: Plugins = None,
) -> None:
    """Write curves, tables and aggregate scores, by label and game."""
    say(f"wrote {write_report(folders, out, last)}")


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    keep_compiled_programs()
    try:
        app(prog_name="jaxrl")
    except (InputError, RunError) as error:
        say(f"error: {error}")
        _fail(2 if isinstance(error, InputError) else 1)
    except Exception:
        if not hosts.connected():
            raise
        traceback.print_exc()
        _fail(1)


def _fail(status: int) -> None:
    if hosts.connected():  # At exit JAX would wait for the other processes, which wait for this.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
