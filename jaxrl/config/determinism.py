"""What XLA must be told before it starts on a GPU. On a CPU it needs nothing."""

import os

import jax

from jaxrl.core.errors import InputError

# Autotuning picks kernels by timing them, so it may pick others the next time.
FLAGS = {"--xla_gpu_deterministic_ops": "true", "--xla_gpu_autotune_level": "0"}


def jax_has_started() -> bool:
    """Without starting it. Once it has, JAX refuses to change its number of CPU devices."""
    count = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", abs(count) + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", count)
    return False


def request_host_calls() -> None:
    """Emulators are called through JAX's CPU backend, which JAX_PLATFORMS=cuda leaves out."""
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(",") and not jax_has_started():
        jax.config.update("jax_platforms", f"{platforms},cpu")


def _missing_flags() -> str:
    present = os.environ.get("XLA_FLAGS", "")
    return " ".join(f"{flag}={value}" for flag, value in FLAGS.items() if flag not in present)


def request_determinism() -> None:
    """Adds the flags that the user has not set. XLA reads them once, when JAX starts."""
    if _missing_flags() and not jax_has_started():
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_missing_flags()}".strip()


def require_determinism() -> None:
    request_determinism()
    if _missing_flags() and jax.default_backend() != "cpu":
        raise InputError(
            "JAX has already started without deterministic GPU kernels, so this run would not "
            "repeat. Call jaxrl.load_config before any JAX work, or set deterministic=false or "
            f"XLA_FLAGS='{_missing_flags()}'"
        )
