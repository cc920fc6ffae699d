"""Runs a preset on Atari 100k, a process to a core, and keeps each score in a CSV file.

python -m benchmarks.learning.atari100k --seeds 0,1 --out runs/100k
python -m benchmarks.learning.atari100k agent.augment_shift=0 --games six --seeds 10
python -m benchmarks.learning.atari100k --seeds ""       # only prints what the file has

A run that the file already has is skipped, and one that was stopped is resumed.
"""

import argparse
import csv
import os
import queue
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import numpy as np

import jaxrl
from benchmarks.common import command, print_header, print_row, rows, summary, timed
from jaxrl.arguments import pairs
from jaxrl.config.changes import settings_digest
from jaxrl.reports import figures
from jaxrl.reports.analysis import Analysis
from jaxrl.reports.numbers import shown
from jaxrl.reports.references import ATARI_100K, PUBLISHED, Terms, read_references
from jaxrl.reports.results import Result

SCORES = Path(__file__).with_name("atari100k.csv")
# Three games with dense rewards, and three that need a long horizon.
SIX = [
    f"{game}-v5"
    for game in ("Breakout", "KungFuMaster", "Qbert", "Frostbite", "Kangaroo", "RoadRunner")
]
BESIDE = ("DrQ(eps)", "SPR", "BBF (2 updates a step)")


def config_of(changes: list[str]) -> jaxrl.Config:
    """The first word is the preset."""
    return jaxrl.load_config(changes[0], pairs(changes[1:]))


def recipe_of(changes: list[str]) -> str:
    """A digest of the settings, so that scores from before a change of the preset stay apart."""
    config = config_of(changes)
    return f"{settings_digest(config, [])}-{config.total_steps}"


def train(changes: list[str], games: list[str], seeds: list[str], out: Path) -> None:
    recipe, writing = recipe_of(changes), threading.Lock()
    done = {(row["game"], row["seed"]) for row in rows(SCORES) if row["recipe"] == recipe}
    free_cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run(game: str, seed: str) -> None:
        suite = command("suite", *changes, "--games", game, "--seeds", seed)
        suite += ["--out", str(out / recipe)]
        core = free_cores.get()
        try:
            timed(["taskset", "-c", str(core), *suite])
        finally:
            free_cores.put(core)
        [folder] = (out / recipe).glob(f"*/{game}/seed-{seed}")
        result, config = summary(folder), jaxrl.load_config(folder / "config.toml")
        score = round(result["seeds"][seed]["evaluation_return"], 2)
        seconds = round(result["steps"] / result["steps_per_second"])
        row = recipe, " ".join(changes), game, seed, score, config.eval_episodes, seconds
        with writing, SCORES.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(row)
        print(*row, flush=True)

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        todo = [(game, seed) for seed in seeds for game in games if (game, seed) not in done]
        for job in [pool.submit(run, *each) for each in todo]:
            job.result()


def analysis_of(label: str, chosen: list[dict[str, str]], config: jaxrl.Config) -> Analysis:
    """What `jaxrl report` makes of the runs' folders, without their curves."""
    games, steps, no_curve = defaultdict(list), config.total_steps, np.zeros((0, 2))
    for row in sorted(chosen, key=itemgetter("game", "seed")):
        terms = Terms(row["game"], dict(config.env)["protocol"], steps)
        seed, score = int(row["seed"]), float(row["score"])
        result = Result(SCORES, {}, seed, terms, "evaluation", score, steps, no_curve, no_curve)
        games[row["game"]].append(result)
    return Analysis({label: games}, read_references([PUBLISHED]), last=None)


def means_of_games(chosen: list[dict[str, str]]) -> list[dict[str, str]]:
    """One row a game, as papers publish them."""
    scores = defaultdict(list)
    for row in chosen:
        scores[row["game"]].append(float(row["score"]))
    return [{"game": game, "seed": "0", "score": str(np.mean(x))} for game, x in scores.items()]


def print_table(header: list[str], lines: list[list[object]]) -> None:
    print_header(*header)
    for cells in lines:
        print_row(cells)
    print()


def print_games(analysis: Analysis) -> None:
    [own], published = analysis.labels, {x.name: x.games for x in analysis.published}
    lines: list[list[object]] = []
    for game, entry in own.games.items():
        theirs = (published.get(name, {}).get(game) for name in BESIDE)
        scores = [
            "; ".join(f"{score:,.{int(abs(score) < 100)}f}" for score in x.scores) if x else ""
            for x in (entry, *theirs)
        ]
        lines.append([game.removesuffix("-v5"), *scores])
    print_table(["Game", own.name, *BESIDE], lines)


def report(changes: list[str], figure: Path | None) -> None:
    """Seeds from 10 up are for tuning. A published row is of each game's mean over its runs."""
    config, recipe = config_of(changes), recipe_of(changes)
    own = [row for row in rows(SCORES) if row["recipe"] == recipe]
    reported = [row for row in own if int(row["seed"]) < 10]
    tuning = [row for row in own if row not in reported]
    for label, chosen in (config.label, reported), ("Its tuning seeds", tuning):
        if not chosen:
            continue
        runs = analysis_of(label, chosen, config)
        means = analysis_of(f"{label}, by games' means", means_of_games(chosen), config)
        lines: list[list[object]] = []
        for agent, results in [*runs.aggregates[:1], *means.aggregates]:
            count = "" if agent.published else len(chosen)
            scores = (shown(results[name], 2) for name in ("interquartile mean", "median"))
            lines.append([agent.name, len(agent.games), count, *scores])
        print_games(runs)
        print_table(["Agent", "Games", "Runs", "Interquartile mean", "Median"], lines)
    if figure:
        figures.aggregates(analysis_of(config.label, reported, config)).savefig(figure, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--preset", default="quick/atari100k")
    parser.add_argument("--games", default="all", help="all, six, or a list such as Pong-v5")
    parser.add_argument("--seeds", default="0,1")
    parser.add_argument("--out", type=Path, default=Path("runs/100k"))
    parser.add_argument("--figure", type=Path, help="where to draw the aggregates")
    options = parser.parse_args()
    games = {"all": ATARI_100K, "six": SIX}.get(options.games) or options.games.split(",")
    changes = [options.preset, *options.changes]
    train(changes, games, [x for x in options.seeds.split(",") if x], options.out)
    report(changes, options.figure)


if __name__ == "__main__":
    main()
