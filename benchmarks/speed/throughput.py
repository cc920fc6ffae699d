"""Training steps a second: jaxrl beside other libraries, on the same emulators and settings.

Each is timed in a process of its own, after a warm-up, and they take turns so that a change in
the machine's load falls on all. The other libraries come with the `bench` extra.
"""

import argparse
import json
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.common import alone, describe_machine
from benchmarks.speed.arithmetic import least_seconds_per_step
from benchmarks.speed.timing import Case, Figures, limits, measure
from jaxrl.runs.process.provenance import machine

SB3, SBX, REJAX = "stable_baselines3", "sbx", "rejax"
NAMES = {"jaxrl": "jaxrl", SB3: "Stable-Baselines3", SBX: "SBX", REJAX: "rejax"}
PACKAGES = {"stable_baselines3": "stable-baselines3", "torch": "torch", SBX: "sbx-rl", REJAX: REJAX}

# As late in a run: learning has begun, and nearly every action needs the network.
LATE_DQN = {"agent.buffer_size": 10_000, "agent.learning_starts": 200, "agent.epsilon_start": 0.01}
SAC = {"agent.learning_starts": 100}
# The peers' default network, and a gradient step after each step.
LARGE_SAC = SAC | {
    "network.hidden_sizes": (256, 256),
    "agent.rollout_length": 1,
    "agent.gradient_steps": 1,
}
# SBX has no A2C, and its PPO cannot share a torso between actor and critic.
CASES = {
    "ppo/atari": Case("ppo/atari", 1, 5, {}, (SB3,)),
    "a2c/atari": Case("a2c/atari", 10, 100, {}, (SB3,)),
    "dqn/atari": Case("dqn/atari", 80, 300, LATE_DQN, (SB3, SBX)),
    "sac/pendulum": Case("sac/pendulum", 40, 300, SAC, (SB3, SBX)),
    "sac/pendulum-256": Case("sac/pendulum", 200, 1000, LARGE_SAC, (SB3, SBX)),
    "ppo/cartpole": Case("ppo/cartpole", 0, 30, {"env.backend": "jax", "seeds": "0-31"}, (REJAX,)),
}


def _describe(rounds: list[Figures], ours: list[Figures]) -> str:
    if not rounds:
        return "absent; it comes with the bench extra"
    middle = {key: median(figures[key] for figures in rounds) for key in rounds[0]}
    rates = [figures["steps_per_second"] for figures in rounds]
    parts = [f"{median(rates):,.0f} steps/s ({min(rates):,.0f} to {max(rates):,.0f})"]
    if rounds is not ours:
        ratio = median(figures["steps_per_second"] for figures in ours) / median(rates)
        parts.append(f"jaxrl is {ratio:.2f} times that")
    parts.append(f"{middle['peak_gigabytes']:.2f} GB")
    if "compile_seconds" in middle:
        parts.append(f"compiles in {middle['compile_seconds']:.1f} s")
    return "; ".join(parts)


def compare(name: str, rounds: int, ceilings: Figures) -> dict[str, list[Figures]]:
    """Each library's figures in each round; none for one that is not installed."""
    results: dict[str, list[Figures]] = {library: [] for library in ("jaxrl", *CASES[name].peers)}
    for _ in range(rounds):
        for library in filter(find_spec, results):
            results[library].append(alone(measure, library, CASES[name]))
    for library, own in results.items():
        print(f"{name}, {NAMES[library]}: {_describe(own, results['jaxrl'])}", flush=True)
    least = least_seconds_per_step(CASES[name].config(), ceilings)
    share = least * median(figures["steps_per_second"] for figures in results["jaxrl"])
    print(f"{name}: the emulators and the arithmetic alone would take {share:.0%} of jaxrl's time")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=CASES, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds should be at least 1")
    if options.json and (options.json.exists() or not options.json.parent.is_dir()):
        parser.error(f"--json {options.json} should be a new file in a folder that exists")

    print(describe_machine())
    ceilings = alone(limits)
    print(f"the emulators alone: {ceilings['emulator_steps_per_second']:,.0f} Pong steps/s")
    print(f"the matmul peak: {ceilings['matmul_gigaflops']:,.0f} GFLOP/s", flush=True)
    cases = {name: compare(name, options.rounds, ceilings) for name in options.preset or CASES}
    if options.json:
        peers = {p: metadata.version(p) if find_spec(m) else None for m, p in PACKAGES.items()}
        content = machine() | {"peers": peers, "limits": ceilings, "cases": cases}
        options.json.write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    main()
