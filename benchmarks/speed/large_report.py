"""The time and memory of a report on 57 games, from made-up runs of 10M steps.

python -m benchmarks.speed.large_report --out DIR      # look at DIR/report afterwards
"""

import argparse
import json
import resource
from itertools import product
from pathlib import Path

import numpy as np

import jaxrl
from benchmarks.common import command, describe_machine, timed
from jaxrl.config.files import to_toml
from jaxrl.reports.references import BASELINES

STEPS, EPISODES = 10_000_000, 10_000


def write_run(folder: Path, config: jaxrl.Config, skill: float, rng: np.random.Generator) -> None:
    (random, human), [seed] = BASELINES[config.env.id], config.seeds
    steps = np.linspace(0, STEPS, EPISODES + 1, dtype=int)[1:]
    shares = skill * rng.lognormal(0, 0.5) * steps / STEPS + rng.normal(0, 0.1, EPISODES)
    returns = (random + shares * (human - random)).astype(int).tolist()
    episodes = "".join(
        f"{seed},{t},{x}.0,1000\n" for t, x in zip(steps.tolist(), returns, strict=True)
    )
    clock = "".join(f"{seed},{t},{t * skill / 1000:.3f}\n" for t in steps[::10].tolist())
    folder.mkdir(parents=True)
    for name, text in {
        "config.toml": to_toml(config),
        "run.json": json.dumps({"format": 1, "starts": [{"step": 0, "total_steps": STEPS}]}),
        "summary.json": json.dumps({"status": "finished", "steps": STEPS}),
        "episodes.csv": "seed,step,episode_return,episode_length\n" + episodes,
        "metrics.csv": "seed,step,seconds\n" + clock,
    }.items():
        (folder / name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--labels", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"--out {options.out} exists")
    config, rng = jaxrl.load_config("ppo/atari"), np.random.default_rng(0)
    for label, game, seed in product(range(options.labels), BASELINES, range(options.seeds)):
        own = config.replace({"label": f"made-up agent {label}", "env.id": game, "seeds": (seed,)})
        write_run(options.out / f"runs/{label}/{game}/{seed}", own, 0.5 + label / 4, rng)
    seconds, _ = timed(command("report", options.out / "runs", "--out", options.out / "report"))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.0f} s and {peak:.2f} GB, on {describe_machine()}")


if __name__ == "__main__":
    main()
