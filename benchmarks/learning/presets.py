"""Trains presets as a user would, a process for each seed, and prints times and scores.

python -m benchmarks.learning.presets ppo/pong
python -m benchmarks.learning.presets ppo/mujoco env.id=Hopper-v4 --seeds 0
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.common import command, describe_machine, summary, timed

EPISODES = 20
HEADER = "| preset | seed | seconds | steps | steps/s | last 20 in training | evaluation |"


def measure(preset: str, overrides: list[str], seed: str, runs: Path) -> str:
    folder = runs / f"{preset.replace('/', '-')}-{seed}"
    if folder.exists():
        raise SystemExit(f"{folder} exists, and a resumed run's time would mean nothing")
    seconds, _ = timed(command("train", preset, *overrides, "--seeds", seed, "--out", folder))
    _, output = timed(command("eval", folder, "--episodes", EPISODES, "--json"))
    trained, evaluated = summary(folder), json.loads(output)["seeds"][seed]["mean_return"]
    recent = trained["seeds"][seed]["recent_return"]
    return (
        f"| {preset} | {seed} | {seconds:.0f} | {trained['steps']:,} "
        f"| {trained['steps_per_second']:,.0f} | {recent:.1f} | {evaluated:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="+", metavar="PRESET|KEY=VALUE")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    overrides = [word for word in options.words if "=" in word]

    print(describe_machine())
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        for preset in (word for word in options.words if "=" not in word):
            for seed in options.seeds.split(","):
                print(measure(preset, overrides, seed, options.out or Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
