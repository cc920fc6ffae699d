"""How soon `ppo/pong` starts, and what ten times the environments or seeds cost."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from common import alone, command, describe_machine
from timing import Case, measure

# The small case runs for more updates, so that the machine's drift falls on it too.
CASES = {
    "as it is": Case("ppo/pong", 1, 15, {}),
    "80 environments": Case("ppo/pong", 1, 3, {"env.num_envs": 80}),
    "10 seeds": Case("ppo/pong", 1, 3, {"seeds": "0-9"}),
}


def seconds_to_first_update(folder: Path, cache: Path) -> float:
    """From the start of the process to its first line of progress, which follows a whole update."""
    began, variables = time.monotonic(), os.environ | {"XDG_CACHE_HOME": str(cache)}
    arguments = command("train", "ppo/pong", "--out", folder)
    with subprocess.Popen(arguments, env=variables, stderr=subprocess.PIPE, text=True) as process:
        trains = any(line.startswith("training") for line in process.stderr or ())
        seconds = time.monotonic() - began
        process.kill()
    if not trains:
        raise RuntimeError(f"{arguments} ended before its first update")
    return seconds


def starts(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for index in range(1 + rounds):
            seconds = seconds_to_first_update(Path(scratch, str(index)), Path(scratch, "cache"))
            print(f"start {index + 1}: {seconds:.1f} s to the first update's end", flush=True)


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
