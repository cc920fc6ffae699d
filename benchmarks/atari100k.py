"""Runs quick/atari100k a process to a core, adds each score to a CSV file, and prints the table.

python benchmarks/atari100k.py --seeds 0,1,2 --out runs/100k
python benchmarks/atari100k.py network.shift=0 --games tuning --seeds 10 --out runs/100k
python benchmarks/atari100k.py --seeds ""       # only prints what the file has

A run that the file already has is skipped, and one that was stopped is resumed.
"""

import argparse
import csv
import os
import queue
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import command, rows, summary, timed

import jaxrl
from jaxrl.config.changes import settings_digest
from jaxrl.reports import statistics
from jaxrl.reports.references import ATARI_100K, PUBLISHED, human_normalized

PRESET = "quick/atari100k"
SCORES = Path(__file__).with_name("atari100k.csv")
TUNING = [
    f"{game}-v5"
    for game in ("Asterix", "Boxing", "Breakout", "Freeway", "Gopher", "Pong", "Qbert", "Seaquest")
]


def recipe_of(changes: list[str]) -> str:
    """A digest of the settings, so that scores from before a change of the preset stay apart."""
    config = jaxrl.load_config(PRESET, dict(word.split("=", 1) for word in changes))
    return f"{settings_digest(config, [])}-{config.total_steps}"


def train(changes: list[str], games: list[str], seeds: list[str], out: Path) -> None:
    recipe, writing = recipe_of(changes), threading.Lock()
    done = {(row["game"], row["seed"]) for row in rows(SCORES) if row["recipe"] == recipe}
    free_cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run(game: str, seed: str) -> None:
        suite = command("suite", PRESET, *changes, "--games", game, "--seeds", seed)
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


def table_row(name: str, scores: dict[str, list[float]]) -> str:
    normalized = {game: human_normalized(game, np.array(x)) for game, x in scores.items()}
    value, low, high = statistics.estimate(statistics.interquartile_mean, normalized)
    interval = "" if np.isnan(low) else f" ({low:.2f} to {high:.2f})"
    median, runs = statistics.median(normalized), sum(map(len, scores.values()))
    return f"| {name} | {len(scores)} | {runs} | {value:.2f}{interval} | {median:.2f} |"


def print_table(recipe: str) -> None:
    """Seeds from 10 up are for tuning. A published row is of each game's mean over its runs."""
    print("| Agent | Games | Runs | Interquartile mean | Median |\n| --- | --- | --- | --- | --- |")
    own = [row for row in rows(SCORES) if row["recipe"] == recipe]
    reported = [row for row in own if int(row["seed"]) < 10]
    for name, chosen in {
        "jaxrl": reported,
        "jaxrl, untuned games": [row for row in reported if row["game"] not in TUNING],
        "jaxrl, tuning seeds": [row for row in own if row not in reported],
    }.items():
        by_agent: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in chosen:
            by_agent[name][row["game"]].append(float(row["score"]))
        for row in rows(PUBLISHED) if chosen else []:
            if row["protocol"] == "atari100k" and row["env"] in by_agent[name]:
                by_agent[row["agent"]][row["env"]].append(float(row["score"]))
        for agent, scores in by_agent.items():
            print(table_row(agent, scores))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--games", default="all", help="all, tuning, or a list such as Pong-v5")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--out", type=Path, default=Path("runs/100k"))
    options = parser.parse_args()
    games = {"all": ATARI_100K, "tuning": TUNING}.get(options.games) or options.games.split(",")
    train(options.changes, games, [x for x in options.seeds.split(",") if x], options.out)
    print_table(recipe_of(options.changes))


if __name__ == "__main__":
    main()
