"""Kills runs at random moments, resumes them, and checks that they end as unbroken ones do."""

import argparse
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import command, describe_machine, logged_step, rows, summary, timed, words

# Long enough for every slot to move to a fresh emulator, which begins at its step 10,000.
BREAKOUT = {
    "env.id": "Breakout-v5",
    "env.num_envs": 1,
    "total_steps": 12_000,
    "checkpoint_every": 1_000,
    "agent.rollout_length": 128,
    "agent.epochs": 1,
    "agent.num_minibatches": 1,
}
STICKY, SEEDS = {"env.protocol": "sticky"}, {"seeds": "0,1"}
LSTM = {"network.memory": "lstm", "network.torso": "mlp"}
REPLAY = {
    "env.num_envs": 1,
    "env.frame_size": 20,
    "total_steps": 12_000,
    "checkpoint_every": 1_000,
    "eval_every": 0,
    "agent.rollout_length": 100,
    "agent.buffer_size": 5_000,
    "agent.learning_starts": 500,
    "agent.batch_size": 16,
}
# Every pair of protocol, memory and number of seeds occurs.
SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "Breakout, classic": ("ppo/pong", BREAKOUT),
    "Breakout, classic, LSTM, two seeds": ("ppo/pong", BREAKOUT | LSTM | SEEDS),
    "Breakout, sticky, LSTM": ("ppo/pong", BREAKOUT | STICKY | LSTM),
    "Breakout, sticky, two seeds": ("ppo/pong", BREAKOUT | STICKY | SEEDS),
    "Breakout, the quick agent's replay": ("quick/atari100k", REPLAY),
    "CartPole": ("ppo/cartpole", {"total_steps": 50_000, "checkpoint_every": 4_000}),
}
MOMENTS = ("training", "saving", "starting")


def interrupt(
    arguments: list[str], folder: Path, number: int, moment: str, step: int, rng: random.Random
) -> int:
    """Sends the signal while the run is starting, or once it is past the step. Gives its status."""
    record = folder / "run.json"
    before = record.read_bytes() if record.exists() else None
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:

        def wait_until(condition: Callable[[], bool]) -> None:
            while process.poll() is None and not condition():
                time.sleep(0.002)

        wait_until(lambda: record.exists() and record.read_bytes() != before)
        if moment != "starting":
            time.sleep(0.2)  # Until the rows after the checkpoint are gone.
            wait_until(lambda: logged_step(folder) >= step)
        if moment == "saving":
            wait_until(lambda: any(folder.glob("checkpoints/*[0-9].partial")))
        time.sleep(rng.uniform(0, 2 if moment == "starting" else 0.05))
        process.send_signal(number)
    return process.returncode


def outcome(folder: Path) -> dict[str, Any]:
    """All that a run writes and that does not depend on the clock."""
    clock = {"seconds": None, "steps_per_second": None}
    return {
        "summary.json": summary(folder)["seeds"],
        "episodes.csv": (folder / "episodes.csv").read_bytes(),
        "evaluations.csv": (folder / "evaluations.csv").read_bytes(),
        "metrics.csv": [row | clock for row in rows(folder / "metrics.csv")],
    }


def soak(name: str, kills: int, seed: int) -> bool:
    """Whether a run that gets one SIGTERM and that many SIGKILLs ends as it should."""
    (preset, settings), rng = SCENARIOS[name], random.Random(f"{name} {seed}")
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        train = command("train", preset, *words(settings), "log_every=1", "--out")
        timed([*train, str(whole)])
        signals = rng.sample([signal.SIGTERM] + [signal.SIGKILL] * kills, kills + 1)
        steps = sorted(rng.randrange(1, int(0.85 * settings["total_steps"])) for _ in signals)
        faults = []
        for number, step in zip(signals, steps, strict=True):
            moment = rng.choice(MOMENTS)
            status = interrupt([*train, str(broken)], broken, number, moment, step, rng)
            print(f"{name}: {number.name} while {moment}, step {logged_step(broken)}", flush=True)
            if status != (-number if number == signal.SIGKILL else 128 + number):
                faults.append(f"the exit status after {number.name} was {status}")
        timed(command("resume", broken))
        expected, found = outcome(whole), outcome(broken)
    faults += [f"{file} differs" for file in expected if expected[file] != found[file]]
    print(f"{name}: {'; '.join(faults) or 'identical to the unbroken run'}", flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="shared among the scenarios")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    print(describe_machine())
    kills = [len(range(index, options.kills, len(SCENARIOS))) for index in range(len(SCENARIOS))]
    with ThreadPoolExecutor(2) as pool:  # Most of the time is compilation, on one core.
        passed = list(pool.map(soak, SCENARIOS, kills, [options.seed] * len(kills)))
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
