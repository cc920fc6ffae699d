"""Everything that must be checked on a GPU, in under ten minutes. It also runs on a CPU.

Each step is a process of its own, so that this one never holds the device. The exit status is 1
if a run does not repeat, resume or open on a CPU; speeds are only reported.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import alone, command, describe_machine, summary, timed, words
from soak import interrupt, outcome
from timing import Case, limits, measure

from jaxrl.runs.process.provenance import cores

OVERLAP = {"half_batches": True, "lag": 1}
FASTEST = OVERLAP | {"network.dtype": "bfloat16"}
SHORT = {"total_steps": 4096, "agent.rollout_length": 32, "log_every": 256, "checkpoint_every": 512}
# The preset's batch, from more emulators.
PONG = {"env.num_envs": 32, "agent.rollout_length": 32, "half_batches": True}
PONG_SECONDS = 150


def _train(folder: Path, settings: Mapping[str, object]) -> list[str]:
    return command("train", "ppo/atari", *words({**SHORT, **settings}), "--out", folder)


def repeats(folder: Path, settings: Mapping[str, object]) -> bool:
    """Trains twice, and kills and resumes the second run."""
    whole, broken = folder / "whole", folder / "broken"
    with ThreadPoolExecutor() as pool:
        unbroken, train = pool.submit(timed, _train(whole, settings)), _train(broken, settings)
        interrupt(train, broken, signal.SIGKILL, "training", 1024, random.Random(0))
        killed = summary(broken)["status"] != "finished"
        timed(train)
        unbroken.result()
    same = outcome(whole) == outcome(broken)
    second = "killed and resumed" if killed else "that ended before it could be killed"
    print(f"{folder.name}: a second run, {second}, is {'identical' if same else 'DIFFERENT'}")
    return same and killed


def throughput() -> None:
    size = {"env.num_envs": 16 * (cores() or 1), "agent.rollout_length": 32}
    limit = alone(limits, size["env.num_envs"])["emulator_steps_per_second"]
    print(f"{size['env.num_envs']} emulators alone: {limit:,.0f} Pong steps/s")
    for settings in ({}, OVERLAP, FASTEST):
        figures = alone(measure, "jaxrl", Case("ppo/atari", 2, 10, size | settings))
        rate, name = figures["steps_per_second"], " ".join(words(size | settings))
        print(f"ppo/atari {name}: {rate:,.0f} steps/s, {rate / limit:.0%} of that")


def solve_pong(folder: Path) -> None:
    began = time.monotonic()
    arguments = command("train", "ppo/pong", *words(PONG), "--out", folder)
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            process.wait(PONG_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
    if process.returncode not in (0, 128 + signal.SIGTERM):
        raise RuntimeError(f"{arguments} exited with {process.returncode}")
    result = summary(folder)
    print(
        f"ppo/pong {'reached' if result['reached_target'] else 'had not reached'} 18 after "
        f"{time.monotonic() - began:.0f} s and {result['steps']:,} steps; "
        f"its last games average {result['seeds']['0']['recent_return']}"
    )


def open_on_a_cpu(folder: Path) -> None:
    _, output = timed(command("eval", folder, "--episodes", 4, "--json"), JAX_PLATFORMS="cpu")
    print(f"on a CPU, its checkpoint scores {json.loads(output)['seeds']['0']['mean_return']}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, help="keep the runs in this new folder")
    out = parser.parse_args().out
    if out and out.exists():
        parser.error(f"--out {out} exists, and a resumed run's time would mean nothing")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The steps share the GPU.
    began = time.monotonic()
    print(alone(describe_machine))
    with tempfile.TemporaryDirectory() as scratch:
        runs = out or Path(scratch)
        with ThreadPoolExecutor() as pool:  # These are not timed.
            passed = list(pool.map(repeats, [runs / "plain", runs / "fastest"], [{}, FASTEST]))
        throughput()
        solve_pong(runs / "pong")
        open_on_a_cpu(runs / "pong")
    print(f"all this took {time.monotonic() - began:.0f} s")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
