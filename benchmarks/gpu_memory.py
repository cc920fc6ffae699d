"""The memory of each preset's GPU program with one seed, by the compiler's figure. Needs no GPU.

python benchmarks/gpu_memory.py [PRESET...]

Without a GPU, the program that one would be given is compiled for the CPU. The two compilers fuse
differently, so the figure is then an estimate. The exit status is 1 if a preset needs more than a
12 GB card and its first line does not say so.
"""

import sys
from unittest import mock

import jax

import jaxrl
from jaxrl.config.files import describe, presets
from jaxrl.core.errors import InputError
from jaxrl.runs.devices.memory import working_memory
from jaxrl.runs.devices.replicas import Replicas

USABLE_BYTES = 0.95 * 12e9


def gpu_programs(config: jaxrl.Config) -> tuple[jax.stages.Traced, ...]:
    """Playing and learning, as they are traced where there is a GPU."""
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        return Replicas(config, []).traced


def needed_bytes(config: jaxrl.Config) -> int:
    """With a lag both programs run at once."""
    sizes = [working_memory(traced.lower().compile()) for traced in gpu_programs(config)]
    return sum(sizes) if config.lag else max(sizes)


def main() -> int:
    silent = []
    for name in sys.argv[1:] or presets():
        try:
            needed = needed_bytes(jaxrl.load_config(name, {"seeds": 0}))
        except InputError as error:  # A fit, or a preset that needs other runs.
            print(f"{name}: not measured: {error}", flush=True)
            continue
        print(f"{name}: {needed / 1e9:.2f} GB", flush=True)
        if needed > USABLE_BYTES and " GB" not in describe(presets()[name]):
            silent.append(name)
        jax.clear_caches()
    return int(bool(silent))


if __name__ == "__main__":
    sys.exit(main())
