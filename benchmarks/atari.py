"""Trains agents x games x seeds, each in a folder of its own, ready for `jaxrl report`.

python benchmarks/atari.py ppo/atari dqn/atari --games atari5 --seeds 0-2 --out runs/suite
python benchmarks/atari.py ppo/pong total_steps=1M --games breakout,boxing --out runs/quick

The same command again goes on where it stopped. In a job array of n jobs, job i adds --part i/n.
"""

import argparse
import re
import sys
from itertools import product
from pathlib import Path
from typing import Any

import jax

import jaxrl
from jaxrl.core.errors import InputError, RunError
from jaxrl.core.settings import Config
from jaxrl.reports.references import ATARI_5, BASELINES
from jaxrl.runs.process.allocator import keep_freed_memory

SUITES = {"atari5": list(ATARI_5), "atari57": list(BASELINES)}


def plan(
    sources: list[str], overrides: dict[str, Any], games: str, seeds: str
) -> dict[Path, Config]:
    """Every run by its folder. The first seed of each comes before the second of any."""
    if taken := overrides.keys() & {"env.id", "seeds"}:
        raise InputError(f"{min(taken)} is set by --games and --seeds")
    numbers = jaxrl.load_config(sources[0], {"seeds": seeds}).seeds
    runs = {}
    for seed, game, source in product(numbers, SUITES.get(games, games.split(",")), sources):
        # Without a target, every run has the same budget.
        own = {"env.id": game, "seeds": seed, "target_return": None}
        config = jaxrl.load_config(source, own | overrides)
        folder = Path(re.sub(r"[^\w-]+", "-", config.label), config.env.id, f"seed-{seed}")
        if folder in runs:
            raise InputError(f"two runs would share {folder}: repeat no game or label")
        runs[folder] = config
    return runs


def part_of(folders: list[Path], part: str) -> list[Path]:
    match = re.fullmatch(r"(\d+)/(\d+)", part)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--part {part} should be i/n, with i from 0 to n - 1")
    return folders[int(match[1]) :: int(match[2])]


def train_all(runs: dict[Path, Config], out: Path) -> int:
    """One run's failure does not stop the rest. Gives the exit status."""
    failures = []
    for folder, config in runs.items():
        try:
            keep_freed_memory()
            jaxrl.run(config, out=out / folder)
        except RunError as error:
            failures.append(f"error: {folder}: {error}")
        jax.clear_caches()
    print(*failures, f"{len(runs) - len(failures)} of {len(runs)} runs are finished", sep="\n")
    return int(bool(failures))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="+", metavar="PRESET|FILE|KEY=VALUE")
    parser.add_argument("--games", default="atari5", help="atari5, atari57, or a list")
    parser.add_argument("--seeds", default="0-2")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", default="0/1", metavar="I/N", help="this job's share, from 0")
    parser.add_argument("--list", action="store_true", help="print the runs, and train none")
    options = parser.parse_intermixed_args(arguments)
    overrides = dict(word.split("=", 1) for word in options.words if "=" in word)
    sources = [word for word in options.words if "=" not in word]
    if not sources:
        parser.error("name at least one preset or file")
    try:
        runs = plan(sources, overrides, options.games, options.seeds)
        mine = part_of(list(runs), options.part)
        if options.list:
            print(*(options.out / folder for folder in mine), sep="\n")
            return 0
        return train_all({folder: runs[folder] for folder in mine}, options.out)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
