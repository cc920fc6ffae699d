"""Training steps a second: jaxrl beside other libraries, on the same emulators and settings.

Each is timed in a process of its own, after a warm-up, and they take turns so that a change in
the machine's load falls on all. The other libraries come with the `bench` extra.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from statistics import median
from typing import Any, NamedTuple

import jax
from common import describe_machine

import jaxrl

NAMES = {"jaxrl": "jaxrl", "stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


class Case(NamedTuple):
    preset: str
    warm_up: int  # In updates, as `timed` is.
    timed: int
    overrides: dict[str, Any] = {}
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
CASES = {
    case.preset: case
    for case in (
        Case("ppo/atari", 1, 5),
        Case("a2c/atari", 10, 100),
        Case("dqn/atari", 80, 300, LATE_DQN),
        Case("sac/pendulum", 300, 1500, USUAL_SAC, ("stable_baselines3", "sbx")),
    )
}


def steps_per_second(library: str, case: Case) -> float:
    config = jaxrl.load_config(case.preset, case.overrides)
    if library == "jaxrl":
        trainer = jaxrl.make_trainer(config)
        update = jax.jit(trainer.update, donate_argnums=0)
        state = trainer.init(jax.random.key(0))
        for index in range(case.warm_up + case.timed):
            if index == case.warm_up:
                began = time.perf_counter()
            state, _ = jax.block_until_ready(update(state))
    else:
        from peers import make_model

        model = make_model(library, config)
        model.learn(case.warm_up * config.steps_per_update)
        began = time.perf_counter()
        model.learn(case.timed * config.steps_per_update, reset_num_timesteps=False)
    return case.timed * config.steps_per_update / (time.perf_counter() - began)


def alone(library: str, case: Case) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(steps_per_second, library, case).result()


def compare(case: Case, rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in ("jaxrl", *case.peers) if find_spec(name)}
    for _ in range(rounds):
        for library, own in rates.items():
            own.append(alone(library, case))
    for library in ("jaxrl", *case.peers):
        result = "absent; it comes with the bench extra"
        if own := rates.get(library, []):
            result = f"{median(own):,.0f} steps/s ({min(own):,.0f} to {max(own):,.0f})"
            if library != "jaxrl":
                result += f"; jaxrl is {median(rates['jaxrl']) / median(own):.2f} times that"
        print(f"{case.preset}, {NAMES[library]}: {result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=CASES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine())
    for preset in options.preset or CASES:
        compare(CASES[preset], options.rounds)


if __name__ == "__main__":
    main()
