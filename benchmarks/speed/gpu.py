"""Everything that must be checked on a GPU, the most telling first. It also runs on a CPU.

python -m benchmarks.speed.gpu --out DIR
python -m benchmarks.speed.gpu repeat replay --out DIR

Each part adds its figures to DIR/figures.jsonl as they come. Each is a process of its own, so that
this one never holds the device. The exit status is 1 if a run does not repeat or resume, or if a
part fails; speeds are only reported.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import alone, command, describe_machine, summary, timed, words
from benchmarks.parity.soak import interrupt, outcome
from benchmarks.speed.presets import CASES, speed
from benchmarks.speed.timing import limits
from jaxrl.core.cores import cores

FASTEST = {"half_batches": True, "lag": 1, "network.dtype": "bfloat16"}
SHORT = {"total_steps": 4096, "agent.rollout_length": 32, "log_every": 256, "checkpoint_every": 512}
SOON = {"agent.learning_starts": 200}
SHORT_REPLAY = SOON | {"agent.rollout_length": 1, "agent.buffer_size": 2_000}
# Each with a preset's changes. Their buffers go round.
REPEATED: list[tuple[str, dict[str, Any]]] = [
    ("ppo/atari", {}),
    ("ppo/atari", FASTEST),
    ("pqn/atari", {}),
    ("dqn/atari", SHORT_REPLAY),
    ("rainbow/atari", SHORT_REPLAY),
    ("quick/atari100k", SHORT_REPLAY | {"eval_every": 0}),
    ("sac/pendulum", SHORT_REPLAY),
]
PONG_SECONDS = 150

Figures = Iterator[dict[str, Any]]


def _repeats(folder: Path, preset: str, settings: Mapping[str, object]) -> dict[str, Any]:
    """Trains twice, and kills and resumes the second run."""
    whole, broken = folder / "whole", folder / "broken"
    train = command("train", preset, *words({**SHORT, **settings}), "--out")
    with ThreadPoolExecutor() as pool:
        unbroken, second = pool.submit(timed, [*train, str(whole)]), [*train, str(broken)]
        interrupt(second, broken, signal.SIGKILL, "training", 1024, random.Random(0))
        killed = summary(broken)["status"] != "finished"
        timed(second)
        unbroken.result()
    same = outcome(whole) == outcome(broken)
    figures = {"killed": killed, "identical": same, "passed": same and killed}
    return {"preset": preset, "settings": settings} | figures


def repeat(out: Path) -> Figures:
    folders = [out / f"repeat-{index}" for index in range(len(REPEATED))]
    with ThreadPoolExecutor(max(cores() // 4, 1)) as pool:  # These are not timed.
        yield from pool.map(_repeats, folders, *zip(*REPEATED, strict=True))


def _emulators() -> dict[str, int]:
    return {"env.num_envs": 8 * cores()}


def emulators(out: Path) -> Figures:
    limit = alone(limits, *_emulators().values())["emulator_steps_per_second"]
    yield {"emulators_alone": round(limit)}
    for preset in ("ppo/atari-gpu", "pqn/atari-gpu"):
        figures = speed(preset, 20, _emulators(), warm_up=2)
        yield figures | {"of_the_emulators": round(figures["steps_per_second"] / limit, 2)}


def pong(out: Path) -> Figures:
    began, folder = time.monotonic(), out / "pong"
    arguments = command("train", "quick/pong-gpu", "--out", folder)
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            process.wait(PONG_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
    if process.returncode not in (0, 128 + signal.SIGTERM):
        raise RuntimeError(f"{arguments} exited with {process.returncode}")
    seconds, result = round(time.monotonic() - began), summary(folder)
    yield {"seconds": seconds} | {key: result[key] for key in ("steps", "reached_target")}
    _, output = timed(command("eval", folder, "--episodes", 4, "--json"), JAX_PLATFORMS="cpu")
    yield {"score_on_a_cpu": json.loads(output)["seeds"]["0"]["mean_return"]}


def replay(out: Path) -> Figures:
    for preset in ("dqn/atari", "rainbow/atari"):
        yield speed(preset, 1024, SOON, warm_up=256)


def modern(out: Path) -> Figures:
    for preset, (updates, settings, _) in CASES.items():
        yield speed(preset, updates, settings)


def atari100k(out: Path) -> Figures:
    for preset in ("spr/atari100k", "bbf/atari100k"):
        folder = out / preset.replace("/", "-")
        seconds, _ = timed(command("train", preset, "env.id=Boxing", "--out", folder))
        score = summary(folder)["seeds"]["0"]["evaluation_return"]
        yield {"preset": preset, "seconds": round(seconds), "score": score}


def impala(out: Path) -> Figures:
    yield speed("ppo/atari-gpu", 3, _emulators() | {"network.torso": "impala"}, warm_up=2)


def seeds(out: Path) -> Figures:
    yield speed("ppo/atari", 3, {"seeds": "0-3"}, warm_up=2)
    yield speed("ppo/pong", 10, {"seeds": "0-3"}, warm_up=0)  # Under vmap, as in the README.


PARTS = {
    part.__name__: part
    for part in (repeat, emulators, pong, replay, modern, impala, seeds, atari100k)
}


def _guarded(name: str, out: Path) -> Figures:
    """Time on a GPU is dear, so one part's failure does not end the rest."""
    try:
        yield from PARTS[name](out)
    except Exception as error:
        yield {"passed": False, "error": repr(error)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, help="keep the runs and figures in this new folder")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    if options.out and options.out.exists():
        parser.error(f"--out {options.out} exists, and a resumed run's time would mean nothing")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The steps share the GPU.
    machine, passed = alone(describe_machine), True
    print(machine, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        for name in options.parts or PARTS:
            for figures in _guarded(name, out):
                print(name, json.dumps(figures), flush=True)
                with (out / "figures.jsonl").open("a") as file:
                    print(json.dumps({"part": name, "machine": machine} | figures), file=file)
                passed &= figures.get("passed", True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
