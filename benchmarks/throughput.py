"""Training steps a second: jaxrl beside other libraries, on the same emulators and settings.

Each is timed in a process of its own, after a warm-up, and they take turns so that a change in
the machine's load falls on all. The other libraries come with the `bench` extra.
"""

import argparse
import contextlib
import io
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from common import describe_machine, rows

import jaxrl

NAMES = {"jaxrl": "jaxrl", "stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


class Case(NamedTuple):
    preset: str
    warm_up: int  # In updates, as `timed` is.
    timed: int
    overrides: dict[str, Any]
    peers: tuple[str, ...] = ("stable_baselines3",)


# As late in a run: learning has begun, and nearly every action needs the network.
LATE_DQN = {"agent.buffer_size": 10_000, "agent.learning_starts": 200, "agent.epsilon_start": 0.01}
# The peers' default network, and a gradient step after each step.
USUAL_SAC = {
    "network.hidden_sizes": (256, 256),
    "agent.learning_starts": 100,
    "agent.rollout_length": 1,
    "agent.gradient_steps": 1,
}
BOTH = ("stable_baselines3", "sbx")
CASES = {
    "ppo/atari": Case("ppo/atari", 1, 5, {}),
    "a2c/atari": Case("a2c/atari", 10, 100, {}),
    "dqn/atari": Case("dqn/atari", 80, 300, LATE_DQN),
    "sac/pendulum": Case("sac/pendulum", 40, 200, {"agent.learning_starts": 100}, BOTH),
    "sac/pendulum-256": Case("sac/pendulum", 200, 1000, USUAL_SAC, BOTH),
}


def time_jaxrl(case: Case) -> float:
    """As `jaxrl train` runs it, with its logs and checks."""
    per_update = jaxrl.load_config(case.preset, case.overrides).steps_per_update
    length = {
        "total_steps": (case.warm_up + case.timed) * per_update,
        "log_every": case.warm_up * per_update,
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        jaxrl.run(jaxrl.load_config(case.preset, case.overrides | length), out=folder)
        first, *_, last = rows(Path(folder, "metrics.csv"))
    return case.timed * per_update / (float(last["seconds"]) - float(first["seconds"]))


def steps_per_second(library: str, case: Case) -> float:
    if library == "jaxrl":
        return time_jaxrl(case)
    from peers import make_model

    config = jaxrl.load_config(case.preset, case.overrides)
    model = make_model(library, config)
    model.learn(case.warm_up * config.steps_per_update)
    began = time.perf_counter()
    model.learn(case.timed * config.steps_per_update, reset_num_timesteps=False)
    return case.timed * config.steps_per_update / (time.perf_counter() - began)


def alone(library: str, case: Case) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(steps_per_second, library, case).result()


def compare(name: str, rounds: int) -> None:
    case = CASES[name]
    rates: dict[str, list[float]] = {x: [] for x in ("jaxrl", *case.peers) if find_spec(x)}
    for _ in range(rounds):
        for library, own in rates.items():
            own.append(alone(library, case))
    for library in ("jaxrl", *case.peers):
        result = "absent; it comes with the bench extra"
        if own := rates.get(library, []):
            result = f"{median(own):,.0f} steps/s ({min(own):,.0f} to {max(own):,.0f})"
            if library != "jaxrl":
                result += f"; jaxrl is {median(rates['jaxrl']) / median(own):.2f} times that"
        print(f"{name}, {NAMES[library]}: {result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=CASES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine())
    for preset in options.preset or CASES:
        compare(preset, options.rounds)


if __name__ == "__main__":
    main()
