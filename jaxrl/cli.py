"""The command line: arguments in, one call out."""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jaxrl.api import load_policy
from jaxrl.arguments import (
    AcceptChanges,
    AsJson,
    Coordinator,
    Devices,
    EvalSeed,
    Folder,
    Greedy,
    Overrides,
    Plugins,
    PolicySource,
    Processes,
    ProcessId,
    Seeds,
    Slurm,
    Video,
    Which,
    pairs,
    sweep_axes,
)
from jaxrl.config import any_config, load_config
from jaxrl.config.changes import sweep_points
from jaxrl.config.checking import read_count
from jaxrl.config.descriptions import as_text, describe_keys
from jaxrl.config.files import describe, presets, read_source
from jaxrl.core import extension
from jaxrl.core.errors import InputError, RunError
from jaxrl.reports import write_report
from jaxrl.reports.references import ScoredBy
from jaxrl.runs import launch
from jaxrl.runs.agent_driver import Listeners
from jaxrl.runs.code import identify
from jaxrl.runs.folder import RunFolder, find_runs
from jaxrl.runs.logs import screens
from jaxrl.runs.policies.assess import Assessment
from jaxrl.runs.policies.hub import PREFIX
from jaxrl.runs.policies.loading import find, load_policies
from jaxrl.runs.policies.push import push as push_policy
from jaxrl.runs.policies.saved import SavedPolicy
from jaxrl.runs.process import hosts
from jaxrl.runs.process.command import prepare_process
from jaxrl.runs.process.display import say
from jaxrl.runs.requests import Request
from jaxrl.runs.verify import verify as verify_run
from jaxrl.suite import Grid, run_suite

app = typer.Typer(
    help="Deep reinforcement learning for Atari as pure JAX functions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _summarize(folders: list[RunFolder]) -> None:
    for folder in folders:
        summary = folder.summary()
        say(
            f"{folder.path}: {summary['steps']:,} steps in {summary['seconds']:.0f} s, "
            f"{summary['steps_per_second']:,.0f} steps/s"
        )
        for seed, result in summary["seeds"].items():
            if "evaluation_return" in result:
                say(f"  seed {seed}: saved weights score {result['evaluation_return']:.2f}")
            elif result["recent_return"] is not None:
                say(f"  seed {seed}: recent score {result['recent_return']:.2f}")


@app.command("list")
def list_presets() -> None:
    """List the presets."""
    width = max(map(len, presets()))
    for name, path in presets().items():
        print(f"{name:{width}}  {describe(path)}")


@app.command()
def show(
    source: Annotated[str, Argument(metavar="PRESET|FILE|DIR", help="Or a run's folder.")],
    overrides: Overrides = None,
    plugin: Plugins = None,
) -> None:
    """Print each key that applies, with its value and its meaning."""
    if source not in presets() and (run := find(source)).path.is_dir():
        run.any_config()  # Says which plug-ins it needs.
        settings = run.source()
    else:
        settings = read_source(source)
    print(*describe_keys(any_config(settings, pairs(overrides))), sep="\n")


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
    accept_changes: AcceptChanges = False,
    devices: Devices = None,
    coordinator: Coordinator = None,
    num_processes: Processes = None,
    process_id: ProcessId = None,
    slurm: Slurm = False,
) -> None:
    """Train an agent, or go on with the run that this same command began."""
    config = load_config(source, pairs(overrides) | ({} if seeds is None else {"seeds": seeds}))
    points = sweep_points(config, sweep_axes(sweep))
    request = Request(identify(config), points, accept_changes=accept_changes)
    hosts.connect(coordinator, num_processes, process_id, slurm)
    _summarize(launch.start(config, out, request, devices, Listeners()))


@app.command()
def resume(
    folder: Folder,
    overrides: Overrides = None,
    plugin: Plugins = None,
    accept_changes: AcceptChanges = False,
    devices: Devices = None,
    coordinator: Coordinator = None,
    num_processes: Processes = None,
    process_id: ProcessId = None,
    slurm: Slurm = False,
) -> None:
    """Go on with a run or a sweep, exactly where it stopped."""
    if kind := RunFolder(folder).other_kind():
        if devices or coordinator or num_processes or process_id or slurm:
            raise InputError(f"{folder} holds {kind.noun}, which runs on one device")
        return kind.resume(folder, pairs(overrides), accept_changes)
    hosts.connect(coordinator, num_processes, process_id, slurm)
    _summarize(launch.resume(folder, pairs(overrides), accept_changes, devices, Listeners()))


@app.command("eval")
def evaluate(
    source: PolicySource,
    rules: Annotated[
        list[str] | None, Argument(metavar="[env.KEY=VALUE]...", help="Play under other rules.")
    ] = None,
    episodes: Annotated[int, Option(min=1, max=10**6, help="For each seed.")] = 10,
    seeds: Seeds = None,
    eval_seed: EvalSeed = 0,
    checkpoint: Which = "latest",
    greedy: Greedy = False,
    max_steps: Annotated[
        int | None, Option(min=1, max=2**31 - 1, help="Cut an episode at this length.")
    ] = None,
    video: Video = None,
    video_scale: Annotated[int, Option(min=1, max=16, help="Enlarge the video.")] = 1,
    save: Annotated[
        bool, Option("--save", help="Keep the scores in each run, for reports.")
    ] = False,
    as_json: AsJson = False,
    plugin: Plugins = None,
) -> None:
    """Play whole episodes with a policy, a run, or each run in a folder."""
    if video_scale > 1 and not video:
        raise InputError("--video-scale does nothing without --video")
    options = eval_seed, checkpoint, greedy, max_steps, video, video_scale
    asked, found = Assessment(pairs(rules), episodes, seeds, *options), find(source)
    if save and (seeds or isinstance(found, SavedPolicy)):
        raise InputError("--save scores every seed of a run, and so takes no --seeds and no policy")
    many = isinstance(found, RunFolder) and found.path.is_dir() and not found.holds_run()
    sources: list[Any] = [*map(RunFolder, find_runs(found.path))] if many else [found]
    if video and len(sources) > 1:
        raise InputError(f"--video records one episode, and {source} holds {len(sources)} runs")
    games, results = [each.config().env.id for each in sources], {}
    for each, game in zip(sources, games, strict=True):
        results[str(each.path)] = result = asked.saved_in(each) if save else asked.of(each)
        if not as_json:
            _print_scores(f"{each.path}: {game}" if many else game, result)
    if as_json:
        print(json.dumps({"runs": results} if many else result))


def _print_scores(title: str, result: dict[str, Any]) -> None:
    print(f"{title} at step {result['step']:,}, {result['actions']} actions")
    if changes := result.get("changes"):
        print(
            "under other rules than in training:",
            *(f"{k}={as_text(x)}" for k, x in changes.items()),
        )
    for seed, played in result["seeds"].items():
        episodes = len(played["returns"])
        span = f"{min(played['returns']):g} to {max(played['returns']):g}"
        print(f"seed {seed}: mean {played['mean_return']:.2f} over {episodes} episodes ({span})")


@app.command()
def watch(
    source: PolicySource,
    fps: Annotated[int | None, Option(min=1, help="Steps a second; real time by default.")] = None,
    seed: Annotated[int | None, Option("--seeds", help="The training seed to play.")] = None,
    checkpoint: Which = "latest",
    greedy: Greedy = False,
    plugin: Plugins = None,
) -> None:
    """Watch a saved policy play in a window."""
    screens.watch(load_policy(source, seed, checkpoint), fps, greedy)


@app.command()
def push(
    source: PolicySource,
    repo: Annotated[str, Argument(metavar="OWNER/NAME", help="Its repository on the Hub.")],
    episodes: Annotated[int, Option(min=1, max=10**6, help="For the card's score.")] = 10,
    seed: Annotated[int | None, Option("--seeds", help="The training seed to upload.")] = None,
    checkpoint: Which = "latest",
    private: Annotated[bool, Option("--private", help="Make the repository private.")] = False,
    plugin: Plugins = None,
) -> None:
    """Upload a policy to the Hugging Face Hub, with a video and a card."""
    found = find(source)
    config = found.config()
    seed = config.seeds[0] if seed is None else seed
    [policy] = load_policies(found, config, [seed], checkpoint).values()
    trained_by = seed if isinstance(found, RunFolder) else None
    address = push_policy(policy, trained_by, repo.removeprefix(PREFIX), episodes, private)
    say(f"uploaded to {address}")


@app.command()
def verify(
    folder: Folder,
    steps: Annotated[str | None, Option(metavar="N", help="Stop after this many steps.")] = None,
    plugin: Plugins = None,
) -> None:
    """Train a run again, and exit with 0 only if every fingerprint is the same."""
    print(verify_run(folder, None if steps is None else read_count("--steps", steps)))


@app.command()
def suite(
    words: Annotated[list[str], Argument(metavar="PRESET|FILE... [KEY=VALUE]...")],
    out: Annotated[Path, Option(metavar="DIR", help="Each run is in DIR/LABEL/GAME/seed-N.")],
    games: Annotated[
        str | None,
        Option(metavar="LIST", help="Or atari100k, atari5 or atari57; by default, the preset's."),
    ] = None,
    seeds: Annotated[str, Option(metavar="LIST", help="A run for each.")] = "0-2",
    sweep: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A run for each value of any key.")
    ] = None,
    jobs: Annotated[int, Option(min=1, metavar="N", help="Runs at once, on their own cores.")] = 1,
    part: Annotated[str, Option(metavar="I/N", help="Every Nth run, from the Ith.")] = "0/1",
    listed: Annotated[bool, Option("--list", help="Print the runs, and train none.")] = False,
    plugin: Plugins = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Train every preset on every game and seed, or go on with that."""
    grid = Grid(words, games, seeds, sweep or (), plugin or (), accept_changes)
    if status := run_suite(grid, out, part, jobs, listed):
        raise typer.Exit(status)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, or folders of runs.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the report goes.")],
    score: Annotated[
        ScoredBy | None,
        Option(help="By default evaluation on Atari 100k and Procgen, or with such a target."),
    ] = None,
    last: Annotated[
        int | None,
        Option(min=1, metavar="N", help="A score's training episodes; by default the last tenth."),
    ] = None,
    baselines: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A CSV file of more scores to show.")
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Write curves, tables and aggregate scores, by label and game."""
    say(f"wrote {write_report(folders, out, last, score, baselines or ())}")


for _commands in extension.each("commands"):
    for _command in _commands:
        app.command()(_command)
for _entry in app.registered_commands:  # Click would cut a long summary short.
    _entry.short_help = _entry.callback.__doc__


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        app(arguments, prog_name="jaxrl")
    except (InputError, RunError) as error:
        say(f"error: {error}")
        _fail(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        # An error of the user's environment has notes, and keeps its traceback.
        if isinstance(error, OSError) and error.filename and not hasattr(error, "__notes__"):
            say(f"error: {error.filename}: {error.strerror}")
            _fail(2)
        if not hosts.connected():
            raise
        traceback.print_exc()
        _fail(1)


def _fail(status: int) -> None:
    if hosts.connected():  # At exit JAX would wait for the other processes, which wait for this.
        os._exit(status)
    sys.exit(status)
