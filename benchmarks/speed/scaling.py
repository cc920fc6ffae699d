"""How soon `quick/pong` starts, and what ten times the environments or seeds cost `ppo/pong`."""

import argparse
import sys
import tempfile
from statistics import median

from benchmarks.common import alone, describe_machine, timed
from benchmarks.speed.timing import Case, measure

# The small case runs for more updates, so that the machine's drift falls on it too.
CASES = {
    "as it is": Case("ppo/pong", 1, 15, {}),
    "80 environments": Case("ppo/pong", 1, 3, {"env.num_envs": 80}),
    "10 seeds": Case("ppo/pong", 1, 3, {"seeds": "0-9"}),
}

# The command line, ended at the moment that it would take its first step.
UNTIL_FIRST_STEP = """
import os
from jaxrl import cli
from jaxrl.runs.devices.replicas import Replicas
Replicas.advance = lambda *_: os._exit(0)
cli.main()
"""


def starts(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for index in range(1, rounds + 2):
            train = ["train", "quick/pong", "--out", f"{scratch}/{index}"]
            program = [sys.executable, "-c", UNTIL_FIRST_STEP, *train]
            seconds, _ = timed(program, XDG_CACHE_HOME=f"{scratch}/cache")
            print(f"start {index}: {seconds:.1f} s to the first step", flush=True)


def growth(rounds: int) -> None:
    results = [
        {name: alone(measure, "jaxrl", CASES[name]) for name in CASES} for _ in range(rounds)
    ]
    print("| ppo/pong | seconds an update | peak GB | seconds to compile |")
    for name, case in CASES.items():
        seconds, memory, compiling = (
            median(result[name][key] for result in results)
            for key in ("seconds", "peak_gigabytes", "compile_seconds")
        )
        print(f"| {name} | {seconds / case.timed:.2f} | {memory:.2f} | {compiling:.1f} |")


def main() -> None:
    parts = {"starts": starts, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds should be at least 1")
    print(describe_machine())
    parts[options.part](options.rounds)


if __name__ == "__main__":
    main()
