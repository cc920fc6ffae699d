"""Training steps a second: jaxrl beside Stable-Baselines3, on the same emulators and settings.

Each is timed in a process of its own, after a warm-up, and they take turns so that a change in
the machine's load falls on both. Stable-Baselines3 comes with the `bench` extra.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from statistics import median

import jax
from common import describe_machine

import jaxrl

# The updates that warm up, and those that are timed.
UPDATES = {"ppo/atari": (1, 5), "a2c/atari": (10, 100)}

Contestant = Callable[[str, int, int], float]


def time_jaxrl(preset: str, warm_up: int, updates: int) -> float:
    config = jaxrl.load_config(preset)
    trainer = jaxrl.make_trainer(config)
    update = jax.jit(trainer.update, donate_argnums=0)
    state = trainer.init(jax.random.key(0))
    for index in range(warm_up + updates):
        if index == warm_up:
            began = time.perf_counter()
        state, _ = jax.block_until_ready(update(state))
    return updates * config.steps_per_update / (time.perf_counter() - began)


def time_stable_baselines(preset: str, warm_up: int, updates: int) -> float:
    from peers import stable_baselines

    config = jaxrl.load_config(preset)
    model = stable_baselines(config)
    model.learn(warm_up * config.steps_per_update)
    began = time.perf_counter()
    model.learn(updates * config.steps_per_update, reset_num_timesteps=False)
    return updates * config.steps_per_update / (time.perf_counter() - began)


def alone(contestant: Contestant, preset: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(contestant, preset, *UPDATES[preset]).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=UPDATES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    contestants: dict[str, Contestant] = {"jaxrl": time_jaxrl}
    if find_spec("stable_baselines3"):
        contestants["Stable-Baselines3"] = time_stable_baselines
    else:
        print("Stable-Baselines3 is absent; install the bench extra to compare with it")

    print(describe_machine())
    for preset in options.preset or UPDATES:
        rounds = [[alone(c, preset) for c in contestants.values()] for _ in range(options.rounds)]
        ours = median(row[0] for row in rounds)
        for name, rates in zip(contestants, zip(*rounds, strict=True), strict=True):
            ratio = "" if name == "jaxrl" else f"; jaxrl is {ours / median(rates):.2f} times that"
            span = f"{min(rates):,.0f} to {max(rates):,.0f}"
            print(f"{preset}, {name}: {median(rates):,.0f} steps/s ({span}){ratio}", flush=True)


if __name__ == "__main__":
    main()
