"""What resuming and saving cost, and that neither they nor memory grow with a run.

python -m benchmarks.speed.resume growth
python -m benchmarks.speed.resume worst --game Pong
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np
import psutil

import jaxrl
from benchmarks.common import command, describe_machine, rows, timed, words
from jaxrl.envs.atari_rules import FRAME_SKIP, MAX_GAME_FRAMES
from jaxrl.envs.host.emulators import GENERATION_STEPS

NUM_ENVS, ROLLOUT = 4, 100
# A light learner: the replay does not depend on it, and saving is a larger share of its time.
LIGHT = {
    "env.id": "Breakout-v5",
    "env.num_envs": NUM_ENVS,
    "agent.rollout_length": ROLLOUT,
    "agent.epochs": 1,
    "network.torso": "mlp",
    "checkpoint_every": 250_000,  # The default.
    "log_every": 2_000,
}


def growth(scratch: Path) -> None:
    """Both runs end with a generation, when the replay is longest."""
    for generations in (1, 10):
        steps, folder = generations * GENERATION_STEPS * NUM_ENVS, scratch / str(generations)
        settings = LIGHT | {"total_steps": steps}
        memory = _memory_while(command("train", "ppo/pong", *words(settings), "--out", folder))
        aside = _share_outside_updates(folder)
        seconds, _ = timed(command("resume", folder, f"total_steps={steps + 1}"))
        peaks = [f"{part.max() / 1e6:,.0f}" for part in np.array_split(memory, 5)]
        print(f"{steps:,} steps: resuming, one update and saving take {seconds:.1f} s")
        print(f"  checkpoints and logs: {aside:.2%} of the time")
        print(f"  peak memory in each fifth of the run: {', '.join(peaks)} MB", flush=True)


def _memory_while(arguments: list[str]) -> np.ndarray:
    samples = []
    with psutil.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            samples.append(process.memory_info().rss)
            time.sleep(0.5)
    if process.returncode:
        raise RuntimeError(f"{arguments} exited with {process.returncode}")
    return np.array(samples)


def _share_outside_updates(folder: Path) -> float:
    log = [{key: float(x) for key, x in row.items()} for row in rows(folder / "metrics.csv")]
    updating = sum((b["step"] - a["step"]) / b["steps_per_second"] for a, b in pairwise(log))
    return 1 - updating / (log[-1]["seconds"] - log[0]["seconds"])


def worst(scratch: Path, game: str) -> None:
    """For ppo/atari: the longest replay that a checkpoint can ask for, and one save."""
    config = jaxrl.load_config("ppo/atari", {"env.id": game})
    env, longest = (
        jaxrl.make_env(game, config.env.num_envs),
        GENERATION_STEPS + MAX_GAME_FRAMES // FRAME_SKIP,
    )
    snapshot = env.snapshot(env.reset(jax.random.key(0))[0])
    snapshot["steps"] = np.array(longest)
    shape = (env.num_envs, longest)
    assert isinstance(env.action_spec, jaxrl.DiscreteSpec)
    snapshot["actions"] = np.random.default_rng(0).integers(env.action_spec.n, size=shape)
    began = time.monotonic()
    with warnings.catch_warnings(action="ignore"):  # The checksums are of the first frames.
        env.restore(snapshot)
    print(f"replaying {shape[0]} x {shape[1]:,} steps of {game}: {time.monotonic() - began:.0f} s")

    folder, update = scratch / "run", config.steps_per_update
    timed(command("train", "ppo/atari", f"env.id={game}", f"total_steps={update}", "--out", folder))
    seconds, _ = timed(command("resume", folder, f"total_steps={2 * update}"))
    print(f"the rest of resuming, with one update and a save: {seconds:.0f} s")

    trainer = jaxrl.make_trainer(config)
    state = jax.block_until_ready(trainer.init(jax.random.key(0)))
    for name in ("the first", "a later"):
        began = time.monotonic()
        trainer.save(state, scratch / name)
        seconds = time.monotonic() - began
        print(f"{name} save: {seconds:.2f} s, every {config.checkpoint_seconds:.0f} s by default")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("growth", "worst"))
    parser.add_argument("--game", default="Pong", help="for the worst case")
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "growth":
            growth(Path(scratch))
        else:
            worst(Path(scratch), options.game)


if __name__ == "__main__":
    main()
