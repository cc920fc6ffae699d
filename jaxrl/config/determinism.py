"""What XLA needs to repeat itself on a GPU. On a CPU it needs nothing."""

import os
import warnings

import jax
from jax.extend.backend import get_compile_options

# Autotuning picks kernels by timing them, so it may pick others the next time.
FLAGS = {"--xla_gpu_deterministic_ops": "true", "--xla_gpu_autotune_level": "0"}


def request_determinism() -> None:
    """Adds the flags that the user has not set. XLA reads them once, when JAX starts."""
    present = os.environ.get("XLA_FLAGS", "")
    missing = " ".join(f"{flag}={value}" for flag, value in FLAGS.items() if flag not in present)
    os.environ["XLA_FLAGS"] = f"{present} {missing}".strip()


def check_determinism() -> None:
    """Starts JAX, and warns if it had started before the flags were set."""
    request_determinism()
    if jax.default_backend() == "cpu":
        return
    in_force = get_compile_options(1, 1).executable_build_options.debug_options
    if in_force.xla_gpu_autotune_level and "autotune_level=0" in os.environ["XLA_FLAGS"]:
        flags = " ".join(map("=".join, FLAGS.items()))
        warnings.warn(
            "JAX has already started without deterministic GPU kernels, so this run may not "
            f"repeat. Call jaxrl.load_config before any JAX work, or set XLA_FLAGS='{flags}'.",
            stacklevel=2,
        )
