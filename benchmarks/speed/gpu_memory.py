"""The memory of each preset's GPU program with one seed, by the compiler's figure. Needs no GPU.

python -m benchmarks.speed.gpu_memory [PRESET...]

Without a GPU, the program that one would be given is compiled for the CPU. The two compilers fuse
differently, so the figure is then an estimate. A fit is given Pong's RAM and its frames at 84x84.
The exit status is 1 if a preset needs more than a 12 GB card and its first line does not say so.
"""

import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxrl
from jaxrl.config import any_config
from jaxrl.config.files import describe, presets, read_source
from jaxrl.core.errors import InputError
from jaxrl.core.settings import RunSettings
from jaxrl.extensions.offline.config import FitConfig
from jaxrl.extensions.offline.fits.driver import Chunks
from jaxrl.extensions.offline.models import build_fitter
from jaxrl.extensions.offline.models.contract import DatasetSpec
from jaxrl.runs.devices.memory import working_memory
from jaxrl.runs.devices.replicas import Replicas

USABLE_BYTES = 0.95 * 12e9
PONG_DATA = DatasetSpec(
    game="Pong-v5",
    shapes={"ram": (128,), "frames": (84, 84, 1), "action": (), "reward": (), "discount": ()},
    stack=4,
    num_actions=6,
)


def fit_program(config: FitConfig) -> jax.stages.Traced:
    fitter = build_fitter(config, PONG_DATA)
    flags = dict.fromkeys(("valid", "first", "last"), bool)
    types = {"ram": np.uint8, "frames": np.uint8, "action": np.int32} | flags
    shapes = {**PONG_DATA.shapes, **dict.fromkeys(flags, ())}
    one = {k: np.zeros((1, fitter.window, *x), types.get(k, np.float32)) for k, x in shapes.items()}
    examples: Any = SimpleNamespace(draw=lambda *_: one)
    return Chunks(config, fitter, examples).trace()


def gpu_programs(config: RunSettings) -> tuple[jax.stages.Traced, ...]:
    """A run's chunks, or a fit's steps, as they are traced where there is a GPU."""
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        if isinstance(config, FitConfig):
            return (fit_program(config),)
        assert isinstance(config, jaxrl.Config)
        return tuple(Replicas(config, []).traced.values())


def needed_bytes(config: RunSettings) -> int:
    return max(working_memory(traced.lower().compile()) for traced in gpu_programs(config))


def main() -> int:
    silent = []
    for name in sys.argv[1:] or presets():
        try:
            needed = needed_bytes(any_config(read_source(name), {"seeds": 0}))
        except InputError as error:  # Such as a game that is not installed.
            print(f"{name}: not measured: {error}", flush=True)
            continue
        print(f"{name}: {needed / 1e9:.2f} GB", flush=True)
        if needed > USABLE_BYTES and " GB" not in describe(presets()[name]):
            silent.append(name)
        jax.clear_caches()
    return int(bool(silent))


if __name__ == "__main__":
    sys.exit(main())
