"""The speed, memory and arithmetic of the newer presets, once they learn.

python -m benchmarks.speed.presets [PRESET...]
"""

import math
import sys
from typing import Any

import jaxrl
from benchmarks.common import alone, describe_machine, print_header, print_row
from benchmarks.speed.arithmetic import flops_per_step
from benchmarks.speed.timing import Case, measure
from jaxrl.runs.loading import open_loop

TIMED_SECONDS = 20
SOON = {"agent.learning_starts": 0, "agent.buffer_size": 2_000, "eval_every": 0, "agent.n_step": 3}
# The updates to time, changes that skip the warm-up, and changes that make a rollout short enough
# for a CPU. Each step still takes the same arithmetic, in minibatches of the same size.
CASES: dict[str, tuple[int, dict[str, Any], dict[str, Any]]] = {
    "quick/atari100k": (200, SOON, {}),
    "drq/atari100k": (160, SOON, {}),
    "der/atari100k": (80, SOON, {}),
    "spr/atari100k": (20, SOON, {}),
    "bbf/atari100k": (2, SOON, {}),
    "iqn/atari": (16, SOON, {}),
    "btr/atari": (2, SOON, {}),
    "impala/atari": (4, {}, {"env.num_envs": 32, "agent.num_minibatches": 1}),
    "pqn/atari-hadamax": (2, {}, {"env.num_envs": 4, "agent.num_minibatches": 1}),
}


def speed(preset: str, updates: int, settings: dict[str, Any], warm_up: int = 8) -> dict[str, Any]:
    """If that many updates prove too few to believe, it times more."""
    figures = alone(measure, "jaxrl", Case(preset, warm_up, updates, settings))
    if figures["seconds"] < TIMED_SECONDS / 4:
        updates = math.ceil(updates * TIMED_SECONDS / figures["seconds"])
        figures = alone(measure, "jaxrl", Case(preset, warm_up, updates, settings))
    kept = ("seconds", "steps_per_second", "device_gigabytes", "peak_gigabytes", "compile_seconds")
    return {"preset": preset, "settings": settings} | {k: round(figures[k], 2) for k in kept}


def _early_updates(preset: str, settings: dict[str, Any]) -> int:
    return open_loop(jaxrl.load_config(preset, settings)).early_updates


def main() -> None:
    print(alone(describe_machine))
    print_header("Preset", "Steps a second", "GFLOP a step")
    for preset in sys.argv[1:] or CASES:
        updates, settings, smaller = CASES[preset]
        warm_up = _early_updates(preset, settings | smaller) + 1
        rate = speed(preset, updates, settings | smaller, warm_up)["steps_per_second"]
        arithmetic = flops_per_step(jaxrl.load_config(preset, settings | smaller)) / 1e9
        print_row([f"`{preset}`", *(f"{float(f'{x:.3g}'):,g}" for x in (rate, arithmetic))])


if __name__ == "__main__":
    main()
