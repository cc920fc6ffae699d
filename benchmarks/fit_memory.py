"""The peak memory of `jaxrl collect` and `jaxrl fit`, as a dataset grows tenfold."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from common import command


def peak_megabytes(*arguments: object) -> float:
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"jaxrl {arguments} failed")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="of the smaller dataset")
    smaller = parser.parse_args().steps
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Or only the first would compile.
    for steps in (smaller, 10 * smaller):
        with tempfile.TemporaryDirectory() as scratch:
            data, out = Path(scratch, "data"), Path(scratch, "fit")
            game = "random", "env.id=DuelPong", "--frame-size", 42
            collecting = peak_megabytes("collect", *game, "--steps", steps, "--out", data)
            fit = "probe/duel", "total_steps=500"
            fitting = peak_megabytes("fit", *fit, "--data", data, "--out", out)
        print(f"{steps:,} steps: collect {collecting:.0f} MB, fit {fitting:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
