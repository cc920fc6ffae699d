"""What the loop around the arithmetic costs, as ratios of speeds on this machine. Needs Linux.

python -m benchmarks.speed.loop [PART...]

All the contenders of a part start together, and then take turns while the others are paused, so
that a change in the machine's load falls on all.
"""

import argparse
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import jax

import jaxrl
from benchmarks.common import command, describe_machine, logged_step, words
from jaxrl.envs.host.emulators import Emulators

MODULE = "benchmarks.speed.loop"
TURN_SECONDS = 5
ENDLESS: dict[str, Any] = {"total_steps": 10**7, "eval_every": 0, "target_return": None}
ENDLESS |= {"checkpoint_every": 10**9, "checkpoint_seconds": 1e6, "log_every": 1024}
TINY = {
    "env.backend": "jax",
    "env.num_envs": 4,
    "agent.rollout_length": 1,
    "agent.gradient_steps": 1,
    "agent.batch_size": 32,
    "network.hidden_sizes": 32,
}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "tiny updates": ("dqn/cartpole", TINY | {"log_every": 10_000}),
    "quick/pong": ("quick/pong", {"agent.learning_starts": 500}),
    "quick/atari100k": ("quick/atari100k", {"agent.learning_starts": 500, "log_every": 256}),
    "ppo/atari": ("ppo/atari", {}),
}


class Runner(NamedTuple):
    interface: str
    core: int | None = None


def train(interface: str, case: str, folder: str) -> None:
    """Through Python, for ever, with its steps in the folder's metrics.csv."""
    preset, settings = CASES[case]
    config, key = jaxrl.load_config(preset, ENDLESS | settings), jax.random.key(0)
    if interface == "run":
        jaxrl.run(config, out=folder)
    Path(folder).mkdir()
    with Path(folder, "metrics.csv").open("w", buffering=1) as log:
        print("seed,step", file=log)

        def note(metrics: dict[str, Any]) -> None:
            if int(metrics["step"]) % config.log_every < config.steps_per_update:
                print(f"0,{metrics['step']}", file=log)

        if interface == "make_train":
            receive = Emulators.receive  # It is heard here, since a callback would take time.

            def receive_and_note(emulators: Emulators) -> Any:
                if emulators.steps % config.agent.rollout_length == 0:
                    note({"step": emulators.steps * emulators.size})
                return receive(emulators)

            with mock.patch.object(Emulators, "receive", receive_and_note):
                jax.block_until_ready(jax.jit(jaxrl.make_train(config))(key))
        elif interface == "make_trainer":
            trainer = jaxrl.make_trainer(config)
            state = trainer.init(key)
            while True:
                state, metrics = trainer.update(state)
                note(metrics)
        else:  # Whole runs.
            whole = jax.jit(jaxrl.make_train(config.replace({"total_steps": 100_000})))
            for count in itertools.count(1):
                jax.block_until_ready(whole(key))
                note({"step": count * 100_000})


@contextlib.contextmanager
def _started(runner: Runner, case: str) -> Iterator[tuple[subprocess.Popen, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, (preset, settings) = Path(scratch, "run"), CASES[case]
        arguments = command("train", preset, *words(ENDLESS | settings), "--out", folder)
        if runner.interface != "command line":
            call = f"from {MODULE} import train; train{runner.interface, case, str(folder)}"
            arguments = [sys.executable, "-c", call]
        pinned = [] if runner.core is None else ["taskset", "-c", str(runner.core)]
        here = Path(__file__).parents[2]
        with subprocess.Popen(pinned + arguments, cwd=here, stderr=subprocess.DEVNULL) as process:
            try:
                yield process, folder
            finally:
                process.kill()


def _turn(runs: list[tuple[subprocess.Popen, Path]], seconds: float) -> float:
    """Their steps a second together. Each is timed from one row of its log to another."""
    seen: list[list[tuple[float, int]]] = [[(0, logged_step(folder))] for _, folder in runs]
    for process, _ in runs:
        process.send_signal(signal.SIGCONT)
    while any(len(rows) < 3 or rows[-1][0] - rows[1][0] < seconds for rows in seen):
        time.sleep(0.02)
        for rows, (process, folder) in zip(seen, runs, strict=True):
            if process.poll() is not None:
                raise RuntimeError(f"{process.args!r} exited with {process.returncode}")
            if (step := logged_step(folder)) != rows[-1][1]:
                rows.append((time.monotonic(), step))
    for process, _ in runs:
        process.send_signal(signal.SIGSTOP)
    return sum((rows[-1][1] - rows[1][1]) / (rows[-1][0] - rows[1][0]) for rows in seen)


def compare(case: str, contenders: dict[str, list[Runner]], rounds: int) -> None:
    """Each against the first."""
    with contextlib.ExitStack() as stack:
        runs = [[stack.enter_context(_started(x, case)) for x in xs] for xs in contenders.values()]
        for own in runs:
            _turn(own, 0)  # Compiling and warming up.
        rates = [[_turn(own, TURN_SECONDS) for own in runs] for _ in range(rounds)]
    for index, name in enumerate(contenders):
        ratios = sorted(row[index] / row[0] for row in rates)
        spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        rate = median(row[index] for row in rates)
        print(f"| {case} | {name} | {rate:,.0f} | {spread if index else ''} |", flush=True)


def tiny(rounds: int) -> None:
    names = "one jitted function", "command line"
    compare("tiny updates", {name: [Runner(name)] for name in names}, rounds)


def python(rounds: int) -> None:
    names = "command line", "run", "make_train", "make_trainer"
    for case in ("quick/pong", "ppo/atari"):
        compare(case, {name: [Runner(name)] for name in names}, rounds)


def cores(rounds: int) -> None:
    each = [Runner("command line", core) for core in sorted(os.sched_getaffinity(0))]
    contenders = {"a run on each core": each, "one run on all": [Runner("command line")]}
    for case in ("quick/pong", "quick/atari100k"):
        compare(case, contenders, rounds)


def main() -> None:
    parts = {part.__name__: part for part in (tiny, python, cores)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1 or set(options.parts) - parts.keys():
        parser.error(f"the parts are {', '.join(parts)}, and --rounds should be at least 1")
    print(describe_machine())
    print("| case | contender | steps/s | of the first |")
    for name in options.parts or parts:
        parts[name](options.rounds)


if __name__ == "__main__":
    main()
