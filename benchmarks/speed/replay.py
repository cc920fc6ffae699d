"""dqn/atari's memory and speed with a full buffer of a million transitions, and of a tenth of that.

Each run fills its buffer by random play, learns for a while and saves. It is then resumed, learns
as long again and saves. The two sizes take turns at resuming, so that a change in the machine's
load falls on both.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.common import command, describe_machine, rows, words

SIZES = (100_000, 1_000_000)
LEARNING_STEPS, LOG_EVERY = 3_000, 500


def measure(size: int, folder: Path, leg: int) -> None:
    settings = {
        "agent.buffer_size": size,
        "agent.learning_starts": size,
        # As many gradient steps as the preset takes, in fewer calls, which fill twice as fast.
        "agent.rollout_length": 8,
        "agent.gradient_steps": 8,
        "total_steps": size + leg * LEARNING_STEPS,
        "log_every": LOG_EVERY,
        "checkpoint_every": 2 * size,
    }
    began = time.monotonic()
    arguments = command("train", "dqn/atari", *words(settings), "--out", folder)
    if leg > 1:
        arguments = command("resume", folder, *words(settings))
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)  # The kernel's own peak misses no spike.
    if status:
        raise RuntimeError(f"{arguments} failed")
    log = rows(folder / "metrics.csv")[1 - LEARNING_STEPS // LOG_EVERY :]
    rate = median(float(row["steps_per_second"]) for row in log)
    stored = max(
        sum(file.stat().st_size for file in replay.rglob("*"))
        for replay in folder.glob("checkpoints/*/replay")
    )
    print(
        f"| {size:,} | {'filling' if leg == 1 else 'resuming'} | {time.monotonic() - began:.0f} "
        f"| {usage.ru_maxrss * 1024 / 1e9:.2f} | {rate:.1f} | {stored / 1e6:,.0f} |",
        flush=True,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    print(describe_machine())
    print("| transitions | process | seconds | peak GB | steps/s in learning | MB on disk |")
    with tempfile.TemporaryDirectory() as scratch:
        for leg in (1, 2):
            for size in SIZES:
                measure(size, Path(scratch, str(size)), leg)


if __name__ == "__main__":
    main()
